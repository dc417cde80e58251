"""Each study's quick mode runs, and prints its table."""

import runpy
import sys

import pytest

from tests.support import ROOT

BENCHMARKS = ("tilt_sweeps", "model_speed")
SHOWN = {
    "paper": "-0.273",
    "simulation": "dynamic, tilted",
    "band_coverage": "uneven",
    "term_bands": "new groups",
    "tilt_sweeps": "own model",
    "online_filter": "mean gap",
    "model_speed": "learned rate",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in BENCHMARKS)) for name in SHOWN]
)
def test_a_quick_run_prints_its_table(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(ROOT / "experiments" / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert SHOWN[name] in printed
    assert "nan" not in printed.lower()
