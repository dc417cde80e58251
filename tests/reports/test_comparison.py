import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rqr_jax as rqr

NOISE, NASTY = stats.gamma(3, loc=-3), "<script>alert(1)</script>$x^$\x1b[2J"


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.uniform(0, 1, rows), NASTY: rng.choice(["=1+1", "<b>"], rows)})
    return X, 5 * X.x + NOISE.rvs(rows, random_state=rng)


@pytest.fixture(scope="module")
def reg():
    return rqr.IntervalRegressor(features="linear").fit(*draw(4000, 0))


@pytest.fixture(scope="module")
def report(reg):
    return reg.report(*draw(10_000, 1))


def test_each_peer_finds_its_population_interval(report):
    def width(tilt):
        return np.ptp(rqr.population.window(NOISE, 0.9, tilt))

    # RQR-W keeps the content, and moves the retained mean by 2λ/c times the mean's distance from the midpoint.
    tilt = 0.0
    for _ in range(30):
        tilt = -0.05 / 0.9 * np.mean(rqr.population.window(NOISE, 0.9, tilt))
    expected = dict.fromkeys(["pinball pair", "conformal pinball", "bootstrap"], width("equal-tailed"))
    expected |= {"MT-RQR (ours)": width("shortest"), "RQR": width(0), "RQR-W": width(tilt)}
    expected["least squares"] = 2 * 1.645 * NOISE.std()
    expected["split conformal"] = 2 * np.quantile(np.abs(NOISE.rvs(10**6, random_state=0)), 0.9)
    table = report.to_frame()
    assert table.mean_width.to_dict() == pytest.approx(expected, rel=0.05)
    np.testing.assert_allclose(table.coverage.drop("least squares"), 0.9, atol=0.025)
    assert table.verdict["least squares"] == "over"
    assert table.rqr_loss.idxmin() == "RQR"


def test_a_penalty_flattens_the_quantile_fits(reg, report):
    flat = reg.report(*draw(10_000, 1), penalty=1.0).methods["pinball pair"]
    assert flat.mean_width > 1.2 * report.methods["pinball pair"].mean_width
    assert np.ptp(flat.width_quartiles) < 1e-6


def test_the_three_forms_agree_and_keep_names_as_text(report, tmp_path):
    figures, page = json.loads(report.to_json(tmp_path / "r.json")), report.to_html(tmp_path / "r.html")
    ours = figures["methods"]["MT-RQR (ours)"]
    assert ours["coverage"] == report.coverage == pytest.approx(np.mean([*ours["by_width"].values()]), abs=1e-3)
    assert f"{NASTY}: <b>" in ours["by_subgroup"]
    assert f"{report.coverage:.1%}" in page
    assert f"{report.coverage:.1%}" in str(report)
    assert (tmp_path / "r.html").read_text(encoding="utf-8") == page
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<b>|https?:", re.sub(r"base64,[^\"]*", "", page))


def test_the_search_finds_a_failing_subgroup_in_a_late_column_and_none_by_chance():
    def wide(rows, seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame(rng.normal(size=(rows, 40))).add_prefix("x"), rng.normal(size=rows)

    reg = rqr.IntervalRegressor(features="linear").fit(*wide(3000, 0))
    X, y = wide(900, 1)
    sound = reg.recalibrate(*wide(20_000, 2)).report(X, y, peers=False)
    assert len(sound.subgroups) == 120
    assert sound.subgroups.coverage.min() < 0.87
    assert set(sound.subgroups.verdict) == {"holds"}
    spoilt = reg.report(X, y + 1.5 * (X.x39 > 0.5), peers=False)
    assert spoilt.subgroups.index[0] == "x39: high third"
    assert re.search(r"worst of 120 subgroups.*\nx39: high third .* too low", str(spoilt))


def test_a_report_goes_by_any_chosen_column_of_the_table(reg):
    X, y = draw(600, 2)
    report = reg.report(X.assign(region=["north", "south", "south"] * 200), y, by=["region"], peers=False)
    assert report.subgroups.rows.to_dict() == {"region: north": 200, "region: south": 400}
    with pytest.raises(ValueError, match=r"by must be one of 'x'.*got 'regoin'"):
        reg.report(X, y, by="regoin")


def test_a_report_on_fitted_rows_says_so_even_after_loading(reg, report, tmp_path):
    reg.save(tmp_path / "model.rqr")
    X, y = draw(4000, 0)
    assert "300 rows that were fitted" in str(rqr.load(tmp_path / "model.rqr").report(X[:300], y[:300]))
    assert "held-out" in str(report)


def test_no_peer_loses_the_zeros_to_round_off():
    def zeros(rows, seed):
        rng = np.random.default_rng(seed)
        return rng.normal(size=(rows, 2)), (rng.random(rows) < 0.4) * rng.lognormal(size=rows)

    table = rqr.IntervalRegressor(features="linear").fit(*zeros(2000, 0)).report(*zeros(2000, 1)).to_frame()
    assert table.below[1:].max() == 0
