import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import rqr_jax as rqr
from rqr_jax.cli.app import app
from rqr_jax.cli.writer import write_csv
from tests.support import CONCRETE, ROOT, covered

TABLE = pd.read_csv(CONCRETE)


def run(*arguments, text=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=text, catch_exceptions=False)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "model.rqr"
    return path, run("fit", CONCRETE, "--target", "strength", "-o", path, "--features", "splines")


def test_fit_reports_on_the_model_that_it_saves(fitted):
    path, result = fitted
    assert result.exit_code == 0
    assert re.search(r"204 held-out rows\nCoverage +(8[3-9]|9[0-6])\.\d% \(95% range", result.stdout)
    row, lower, upper, actual = map(float, re.search(r"actual\n(.*)", result.stdout)[1].split())
    assert TABLE.strength[int(row) - 1] == actual
    assert rqr.load(path).predict_interval(TABLE)[int(row) - 1] == pytest.approx([lower, upper], rel=1e-5)


def test_predict_keeps_every_row_and_column_and_runs_no_formula(fitted, tmp_path):
    TABLE.rename(columns=str.upper).assign(note="=1+\x1b[2J1").to_csv(tmp_path / "new.csv", index=False)
    output = pd.read_csv(io.StringIO(run("predict", fitted[0], tmp_path / "new.csv").stdout))
    np.testing.assert_array_equal(output.iloc[:, :9], TABLE)
    assert set(output.note) == {r"'=1+\x1b[2J1"}
    assert covered(output[["lower", "upper"]].to_numpy(), TABLE.strength) > 0.86


def test_blanks_hide_no_formula_and_negative_numbers_stay_numbers(capsys):
    formulas, others = [" =1+1", "\t@SUM(A1)", "\xa0-2+3", "\u205f=A1", "+A1"], ["-1.5e3", " -$12", "-4,5%", "a=b"]
    write_csv(pd.DataFrame({"cell": formulas + others}), pd.DataFrame({"lower": np.zeros(9)}), None)
    assert list(pd.read_csv(io.StringIO(capsys.readouterr().out)).cell) == [f"'{cell}" for cell in formulas] + others


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, ["--target", "strenght"], "no column 'strenght'"),
        (None, ["--coverage", "90"], "write 0.9"),
        (None, ["--tilt", "50", "--features", "linear"], "admissible range"),
        (None, ["-o", "data.csv"], "is an input"),
        (None, ["-o", "nowhere/model.rqr"], "nowhere/model.rqr"),
        ("x,strength\n" + "1,2\n" * 8, [], "at least 16 rows"),
        ("x,strength\n" + "1,2\n" * 30 + "inf,3\n", [], "'x' holds finite numbers, but has 'inf' at row 31"),
        ("x,strength\n" + "1,2\n" * 30 + "1,high\n", [], "'strength' holds finite numbers, but has 'high'"),
        (
            "x,strength\n" + "1,2\n" * 15 + "1,2,3\n" + "1,2\n" * 9,
            [],
            "same number of fields in every row. Correct or remove line 17",
        ),
        ("x;strength\n" + "1,250;2\n" * 30, [], "--decimal"),
        ("x,strength\n" + "01/02/2024,2\n" * 30, [], "--day-first"),
        ("x,strength\n" + "1,2\n" * 30 + "Total,60\n", [], "is a total"),
        ("x,strength\n" + "a,2\n" * 30 + ",60\n", [], "Row 31 is a total"),
        ("x,strength\n" + ("a,2\n" * 15 + "a Total,30\n") * 2, [], "Row 16 is a total"),
        ("x,x,strength\n" + "1,2,3\n" * 30, [], "more than one column named 'x'"),
        ("", [], "no rows"),
    ],
)
def test_bad_input_gets_a_message_and_a_failing_status(text, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text(CONCRETE.read_text() if text is None else text)
    result = run("fit", "data.csv", "--target", "strength", *options)
    assert result.exit_code == 1
    assert re.fullmatch(f"Error: .*({message}).*\n", result.stderr)


def test_predict_writes_a_file_but_never_over_its_inputs(fitted, tmp_path):
    assert run("predict", fitted[0], CONCRETE, "-o", tmp_path / "out.csv").stdout == ""
    assert (tmp_path / "out.csv").read_text("utf-8-sig") == run("predict", fitted[0], CONCRETE).stdout
    for taken in (fitted[0], tmp_path / "out.csv"):
        assert "is an input" in run("predict", fitted[0], tmp_path / "out.csv", "-o", taken).stderr


def test_compare_writes_the_same_report_three_ways(tmp_path):
    paths = ["--html", tmp_path / "r.html", "--json", tmp_path / "r.json"]
    result = run("compare", "-", "--target", "STRENGTH", "--features", "linear", *paths, text=CONCRETE.read_text())
    methods = json.loads((tmp_path / "r.json").read_text())["methods"]
    assert len(methods) == 8
    for name, figures in methods.items():
        assert re.search(rf"{re.escape(name)} +{figures['coverage']:.1%}", result.stdout)
        assert f"{figures['mean_width']:.5g}" in (tmp_path / "r.html").read_text(encoding="utf-8")


BIKES = pd.read_csv(ROOT / "examples" / "bikes.csv")[:200]


def test_forecast_prints_what_the_estimator_gives():
    spelled = BIKES.assign(date=pd.to_datetime(BIKES.date).dt.strftime("%d/%m/%Y"), rentals=BIKES.rentals[:193])
    options = ["--target", "rentals", "--covariate", "temp"]
    printed = pd.read_csv(
        io.StringIO(run("forecast", "-", *options, text=spelled[::-1].to_csv(sep=";", decimal=",")).stdout)
    )
    expected = rqr.IntervalForecaster().fit(BIKES[:193], ["temp"], time="date", target="rentals").forecast(BIKES[193:])
    assert list(printed.date) == list(BIKES.date[193:])
    np.testing.assert_allclose(printed[["lower", "upper"]], expected, rtol=0.02)


@pytest.mark.filterwarnings("default::rqr_jax.FitWarning")
def test_backtest_reports_on_several_series_and_names_the_bad_one(tmp_path):
    text = pd.concat([BIKES.assign(city="=a"), BIKES[:9].assign(city="<b>")]).to_csv(index=False)
    result = run(
        "backtest",
        "-",
        "--target",
        "rentals",
        "--id",
        "city",
        "--html",
        tmp_path / "r.html",
        "--json",
        tmp_path / "r.json",
        text=text,
    )
    assert "Left out '<b>': Too few values" in result.stdout
    assert [row["rows"] for row in json.loads((tmp_path / "r.json").read_text())["by_horizon"]] == list(
        range(50, 43, -1)
    )
    assert "&lt;b&gt;" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (
        run("forecast", "-", "--target", "rentals", "--id", "city", text=text)
        .stdout.split()[1]
        .startswith("'=a,2011-07-20,")
    )


def test_help_loads_no_jax():
    program = """
import sys
from rqr_jax.cli.app import app
app(["--help"], standalone_mode=False)
print("jax" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("False\n")


def test_check_reports_on_a_saved_model_and_recalibrates_it_into_a_new_file(fitted, tmp_path):
    path, _ = fitted
    noise = np.random.default_rng(0).normal(0, 20, len(TABLE))
    drifted = TABLE.assign(strength=TABLE.strength + noise, plant=["a", "b"] * 515)
    drifted.to_csv(tmp_path / "new.csv", index=False)
    assert "rows that were fitted" in run("check", path, CONCRETE).stdout
    result = run("check", path, tmp_path / "new.csv", "--by", "PLANT", "--recalibrate", "-o", tmp_path / "new.rqr")
    assert re.search(r"held-out rows\nCoverage .* too low(.|\n)*plant: b +515", result.stdout)
    assert covered(rqr.load(tmp_path / "new.rqr").predict_interval(TABLE), drifted.strength) == pytest.approx(
        0.9, abs=0.01
    )
    assert "go together" in run("check", path, tmp_path / "new.csv", "--recalibrate").stderr
    assert "is an input" in run("check", path, tmp_path / "new.csv", "--recalibrate", "-o", path).stderr
    assert "were fitted" in run("check", path, CONCRETE, "--recalibrate", "-o", tmp_path / "bad.rqr").stderr


def test_fit_takes_a_file_to_test_on_and_one_side(tmp_path):
    TABLE[::4].rename(columns=str.upper).to_csv(tmp_path / "test.csv", index=False)
    options = ["--target", "strength", "--features", "trees", "--side", "upper", "--test", tmp_path / "test.csv"]
    text = TABLE.drop(TABLE.index[::4]).to_csv(index=False)
    result = run("fit", "-", *options, "-o", tmp_path / "model.rqr", text=text)
    assert re.search(r"90% bounds on 258 held-out rows(.|\n)*Misses +0 below", result.stdout)
    assert sum(rqr.load(tmp_path / "model.rqr").row_counts_.values()) == 772
    assert run("predict", tmp_path / "model.rqr", CONCRETE).stdout.split()[0].endswith("strength,upper")
    assert "is an input" in run("fit", CONCRETE, *options, "-o", tmp_path / "test.csv").stderr


def test_fit_holds_out_whole_subjects_or_the_latest_rows(tmp_path):
    panel = ROOT / "examples" / "gapminder.csv"
    options = ["--target", "life_expectancy", "--features", "trees"]
    by_country = run("fit", panel, *options, "--clusters", "country", "-o", tmp_path / "model.rqr").stdout
    assert "336 held out (whole values of country)" in by_country
    assert len(rqr.load(tmp_path / "model.rqr").fitted_.known_subjects.keys) == 142 - 28
    by_date = run("fit", ROOT / "examples" / "bikes.csv", "--target", "rentals", "--features", "trees").stdout
    assert re.search(r"held out \(the latest by date\)(.|\n)*By period.*\n2012-08-08 to(.|\n)* to 2012-12-31", by_date)
