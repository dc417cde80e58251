"""Learned rates, and grids of fixed ones."""

import numpy as np
import pytest

import rqr_jax as rqr
from tests.support import (
    assert_matches_reference,
    assert_same_law,
    assert_within_errors,
    moments,
    reference,
    short_runs,
    skewed_line,
)

CASE = reference("static_learned_rate")


def assert_matches_rate(post):
    expected, ((mean, error), (variance, _)) = CASE["learned_rate"], moments(post.rate)
    assert_within_errors(mean - expected["mean"], np.hypot(error, expected["mcse"]))
    assert np.sqrt(variance) == pytest.approx(expected["sd"], rel=0.05)


@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_the_learned_rate_matches_the_authors_run(method):
    X, rate, prior = np.array(CASE["X"]), rqr.LearnedRate(**CASE["rate"]), rqr.Ridge(CASE["prior_sd"])
    post = rqr.sample_static(X, CASE["y"], CASE["coverage"], rate=rate, prior=prior, method=method, draws=6000)
    assert_matches_reference(post.endpoints(X[CASE["rows"]]), CASE)
    assert_matches_rate(post)
    assert post.summary().parameters["mean"]["rate"] == pytest.approx(post.rate.mean().item())


def test_frozen_states_with_gaps_learn_the_same_rate():
    X, y = np.vstack([CASE["X"], CASE["X"][:9]]), np.r_[CASE["y"], np.full(9, np.nan)]
    model, rate = rqr.Regression(X, m0=0, C0=CASE["prior_sd"] ** 2), rqr.LearnedRate(**CASE["rate"])
    post = rqr.sample_dynamic(y, model, rqr.FixedEvolution(0), coverage=CASE["coverage"], rate=rate, draws=6000)
    assert_matches_reference(post.endpoints().isel(row=CASE["rows"]), CASE)
    assert_matches_rate(post)
    with pytest.raises(ValueError, match="no target for a learned rate"):
        rqr.sample_dynamic(y, model, rqr.AdaptiveDiscount(0.99), rate=rate)


@short_runs
@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_each_member_of_a_grid_is_that_rate_and_tilt_alone(method):
    X, y = skewed_line()
    grid = rqr.sample_static(X, y, tilts=[-0.05, 0.05], rates=[0.5, 2, 8], method=method, draws=4000)
    ends = grid.endpoints(X[:3])
    assert ends.lower.dims == ("tilt", "rate", "chain", "draw", "row")
    assert (list(grid.tilt), list(grid.rate), len(grid.summary().checks)) == ([-0.05, 0.05], [0.5, 2, 8], 6)
    for tilt, rate in [(-0.05, 8), (0.05, 0.5)]:
        alone = rqr.sample_static(X, y, tilt=tilt, rate=rate, draws=4000, seed=1)
        assert_same_law(ends.sel(tilt=tilt, rate=rate), alone.endpoints(X[:3]))


def test_a_dynamic_grid_narrows_its_bands_as_the_rate_grows():
    y = skewed_line()[1]
    spread = rqr.sample_dynamic(y, rqr.Trend(), rqr.FixedEvolution(1e-6), rates=[0.2, 3.2]).interval().upper_sd
    assert (spread.sel(rate=0.2) / spread.sel(rate=3.2)).mean() == pytest.approx(4, rel=0.4)
