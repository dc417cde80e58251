"""Each model of the zoo against its Gibbs counterpart, or, where it has none, against the data."""

import echo_state
import gaussian_process
import horseshoe
import learned_scales
import linear
import network
import numpy as np
import partial_pooling
import pytest
import spline
import trend_season
import zoo

import rqr_jax as rqr
from tests.support import assert_same_law, short_runs


def assert_agrees(samples, post):
    rows = slice(0, None, samples["ends"].shape[-1] // 6)
    ends = {"lower": samples["ends"][None, :, 0, rows], "upper": samples["ends"][None, :, 1, rows]}
    assert_same_law(ends, post.endpoints().isel(row=rows))


@short_runs
@pytest.mark.parametrize(("model", "prior_sd"), [(linear, 50), (spline, 8), (echo_state, 3)])
def test_the_static_models_agree_with_gibbs(model, prior_sd):
    X, y = model.data()
    options = {"tilt": "shortest", "rate": rqr.pilot(X, y).rate, "prior": rqr.Ridge(prior_sd)}
    assert_agrees(model.fit(X, y), rqr.sample_static(X, y, method="gibbs", draws=3000, **options))


@pytest.mark.slow
def test_the_tilted_horseshoe_agrees_with_gibbs():
    X, y = horseshoe.data()
    X, y = zoo.standardized(X[::5, [1, 4, 6, 7, 8, 9]]), y[::5]
    prior = rqr.Horseshoe(slab_sd=5.0, global_scale=0.5)
    gibbs = rqr.sample_static(X, y, tilt=-0.3, rate=rqr.pilot(X, y).rate, prior=prior, draws=8000)
    assert_agrees(horseshoe.fit(X, y, -0.3, 0.5, 5.0, draws=3000), gibbs)


@short_runs
@pytest.mark.slow
def test_trend_and_season_agree_with_gibbs():
    y, variance = trend_season.data(60), trend_season.START_SD**2
    states = rqr.Trend(2, m0=0, C0=[variance, variance / 144]) + rqr.Seasonal(12, 2, m0=0, C0=variance)
    evolution = rqr.FixedEvolution(np.r_[trend_season.LEVEL_STEP_SD**2, np.zeros(5)])
    gibbs = rqr.sample_dynamic(y, states, evolution, rate=40.0, tilt=0.005, draws=6000)
    assert_agrees(trend_season.fit(y, rate=40.0, tilt=0.005), gibbs)


@pytest.mark.slow
def test_learned_scales_agree_with_gibbs():
    y, scales = learned_scales.data(60), rqr.LearnedScales(learned_scales.SCALE_SHAPE, learned_scales.SCALE_RATE)
    gibbs = rqr.sample_dynamic(y, rqr.Trend(m0=0, C0=learned_scales.START_SD**2), scales, rate=4.0, draws=3000)
    assert_agrees(learned_scales.fit(y, rate=4.0), gibbs)


SHORT = {"warmup": 150, "draws": 100, "max_tree_depth": 7}


@pytest.mark.parametrize(
    ("model", "data", "run"),
    [(partial_pooling, partial_pooling, SHORT), (gaussian_process, gaussian_process, SHORT), (network, linear, {})],
)
@pytest.mark.slow
def test_the_other_models_cover_more_narrowly_than_a_constant(model, data, run, tmp_path, monkeypatch):
    X, y = data.data()
    ends = np.asarray(model.fit(X, y, **run)["ends"])
    lower, upper = ends.mean(0)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.045)
    assert np.mean(upper - lower) < 0.9 * np.ptp(np.quantile(y, [0.05, 0.95]))
    monkeypatch.chdir(tmp_path)
    zoo.show("picture", np.arange(len(y)), y, ends, "x", "y")
    assert (tmp_path / "picture.png").stat().st_size > 10_000
