"""The proof's two conditions: the calibration rows shape nothing, and their scores are those of the real intervals."""

from dataclasses import replace

import numpy as np
import pytest
import table_coverage

import rqr_jax as rqr
from rqr_jax.calibration.conformal import Calibration, Intervals
from rqr_jax.data.scaling import LogScale
from rqr_jax.tabular.division import divide
from rqr_jax.tabular.family import Family
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.support import Support
from tests.support import covered

pytestmark = pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
SETTINGS = TableSettings.checked(rqr.IntervalRegressor(), [])


def calibrating_rows(rows):
    return divide(np.arange(rows), SETTINGS, "split", True, np.random.RandomState(0)).calibrating


def test_the_calibration_rows_set_the_stretch_and_nothing_else():
    X, y = table_coverage.draw("ratings", 400, np.random.default_rng(0))
    rows = calibrating_rows(400)
    other_X, other_y = X.copy(), y.copy()
    other_X[rows] *= 3
    other_y[rows] += 0.5
    first, second = rqr.IntervalRegressor().fit(X, y), rqr.IntervalRegressor().fit(other_X, other_y)
    assert not np.allclose(first.predict_interval(2 * X), second.predict_interval(2 * X))
    second.recalibrate(X[rows], y[rows])
    np.testing.assert_array_equal(first.predict_interval(2 * X), second.predict_interval(2 * X))


@pytest.mark.parametrize("response", table_coverage.RESPONSES)
def test_the_final_intervals_hold_the_rank_of_calibration_rows_and_no_less_stretch_would(response):
    X, y = table_coverage.draw(response, 1000, np.random.default_rng(0))
    reg = rqr.IntervalRegressor(features="trees").fit(X, y)
    rows = calibrating_rows(1000)
    rank = np.ceil(0.9 * (len(rows) + 1))
    assert round(covered(reg.predict_interval(X[rows]), y[rows]) * len(rows)) >= rank
    (level,) = reg.fitted_.levels
    less = level.calibration.above * (1 - 1e-6)
    reg.fitted_ = replace(reg.fitted_, levels=(replace(level, calibration=Calibration(less, less)),))
    assert less < 1e-6 or round(covered(reg.predict_interval(X[rows]), y[rows]) * len(rows)) < rank


@pytest.mark.parametrize("log", [None, LogScale(least=0.0, step=0.2)])
@pytest.mark.parametrize(
    "support", [Support(least=0, step=1.0), Support(least=0, greatest=4, atoms=(0, 4)), Support(origin=0.5, step=0.1)]
)
def test_a_response_is_inside_at_every_stretch_past_its_score(support, log):
    rng = np.random.default_rng(0)
    rows = 3000
    y = rng.choice([-1, 0, 0.5, 1, 1.25, 2, 4, 7], rows)
    features = Features(np.ones((rows, 1)), ["intercept"], rng.uniform(-1, 3, rows), rng.uniform(0.01, 1, rows), log)
    allowance = rng.exponential(size=(2, rows)) * (rng.random(rows) < 0.3)
    family = Family(Intervals(rng.normal(size=rows), np.ones(rows)), features, allowance, support)
    _, scores = family.scores(y, "together")
    assert scores.max() < 1e4
    for stretch in scores + np.array([0, 0.01, 0.3, 1, 3, 10])[:, None]:
        lower, upper = family.ends(Calibration(stretch, stretch))
        assert ((lower <= y) & (y <= upper)).all()


def test_trimming_takes_in_a_near_atom_and_moves_the_ends_onto_a_lattice():
    capped = Support.of(np.clip(np.random.default_rng(0).normal(size=500), 0, 1.2))
    lower, upper = np.array([0.01, 0.3, 0.6]), np.array([0.2, 0.7, 1.15])
    np.testing.assert_array_equal(capped.trim(lower, upper, lower), [[0, 0.3, 0.6], [0.2, 0.7, 1.2]])
    counts = Support.of(np.random.default_rng(0).poisson(1, 500) * 1.0)
    lower, upper = np.array([-1.5, 0.6, 1.2]), np.array([2.7, 0.9, 3.0])
    np.testing.assert_array_equal(counts.trim(lower, upper, (lower + upper) / 2), [[0, 1, 2], [2, 1, 3]])
    normal = np.random.default_rng(0).normal(size=500)
    assert Support.of(normal) == Support(origin=normal.min())


def test_tied_responses_are_never_cross_calibrated():
    X, y = table_coverage.draw("counts", 200, np.random.default_rng(0))
    assert rqr.IntervalRegressor(features="trees", calibrate="cross").fit(X, y).calibration_ == "split"


@pytest.mark.slow
@pytest.mark.parametrize("response", table_coverage.RESPONSES)
def test_a_quick_version_of_the_coverage_study(response):
    plan = [(50, "linear", "shortest", 12), (300, "trees", "equal-tailed", 8), (1000, "auto", "shortest", 3)]
    cells = [table_coverage.cell(response, *each) for each in plan]
    assert [cell for cell in cells if not cell.holds] == []
