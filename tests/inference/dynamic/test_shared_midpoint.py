"""The default dynamic model: its sampler against oracles, and its fit against the Gaussian model's."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import rqr_jax as rqr
from tests.support import (
    assert_same_law,
    assert_within_errors,
    covered,
    dense_path_prior,
    moments,
    plain_loss,
    seasonal_series,
    short_runs,
)

TINY = np.array([0.3, 1.9, np.nan, -0.4, 1.1, 0.2])
TINY_MODEL = rqr.Trend(2, m0=[0.5, 0], C0=[1, 0.05])
TINY_W = np.diag([0.2, 0.01])


def prior_paths(post):
    """The dense laws of the midpoint and the half-width."""
    mean, covariance, design = dense_path_prior(
        6, [1, 0], [[1, 1], [0, 1]], np.array([0.5, 0]), np.diag([1, 0.05]), TINY_W
    )
    walk = post.problem.prior.half_width
    steps = np.minimum.outer(*[np.arange(1, 7)] * 2)
    return (
        stats.multivariate_normal(design @ mean, design @ covariance @ design.T, seed=0),
        stats.multivariate_normal(np.full(6, walk.mean), walk.mean**2 * (0.25**2 + 0.1**2 * steps), seed=1),
    )


def fit_tiny(**options):
    return rqr.sample_dynamic(TINY, TINY_MODEL, rqr.SharedMidpoint(TINY_W, 0.1), coverage=0.7, rate=1.5, **options)


@pytest.mark.parametrize("options", [{}, {"dtype": "float32"}], ids=str)
def test_the_sampler_matches_importance_sampling_from_the_dense_prior(options):
    post = fit_tiny(tilts=[0, -0.2], draws=10_000, **options)
    midpoint, half_width = (law.rvs(600_000) for law in prior_paths(post))
    ends = {"lower": midpoint - abs(half_width), "upper": midpoint + abs(half_width)}
    for tilt in (0, -0.2):
        weights = np.exp(-1.5 * np.nansum(plain_loss(TINY, *ends.values(), 0.7, tilt), axis=1))
        weights /= weights.sum()
        for end, values in ends.items():
            found = moments(post.endpoints()[end].sel(tilt=tilt))
            for (estimate, error), terms in zip(found, [values, (values - weights @ values) ** 2], strict=True):
                truth = weights @ terms
                assert_within_errors(estimate - truth, np.hypot(error, np.sqrt(weights**2 @ (terms - truth) ** 2)))


@short_runs
@pytest.mark.slow
def test_the_parallel_filter_gives_the_serial_ones_draws():
    serial, parallel = (fit_tiny(chains=1, warmup=0, draws=20, parallel=choice) for choice in (False, True))
    np.testing.assert_allclose(parallel.endpoints().upper, serial.endpoints().upper, atol=1e-4)


def test_no_general_optimizer_improves_on_the_mode():
    post = fit_tiny(tilt=-0.2, method="map")
    midpoint, half_width = prior_paths(post)

    def energy(flat):
        m, h = flat.reshape(2, 6)
        return 1.5 * np.nansum(plain_loss(TINY, m - h, m + h, 0.7, -0.2)) - midpoint.logpdf(m) - half_width.logpdf(h)

    mode = np.r_[post.interval().midpoint, post.interval().width / 2]
    assert energy(mode) < min(optimize.minimize(energy, mode, method=how).fun for how in ("Powell", "BFGS")) + 5e-3


@pytest.mark.filterwarnings("ignore:.*transitions diverged")
@pytest.mark.slow
def test_gibbs_matches_nuts_on_the_default_tilted_and_not():
    y = np.where(np.arange(48) % 11 == 4, np.nan, seasonal_series(48)[0] + np.arange(48) // 12 % 2 * 3)
    gibbs, nuts = (
        rqr.sample_dynamic(
            y, rqr.Trend() + rqr.Seasonal(12, 1), tilts=[0, -0.1], method=method, draws=draws
        ).endpoints()
        for method, draws in [("gibbs", 8000), ("nuts", 1500)]
    )
    for index in range(2):
        assert_same_law(gibbs.isel(tilt=index), nuts.isel(tilt=index))


@pytest.mark.slow
def test_a_learned_rate_matches_the_static_samplers():
    y = seasonal_series(100)[0]
    rate = rqr.LearnedRate(loss_scale=1.0)
    dynamic = rqr.sample_dynamic(y, rqr.Trend(m0=20, C0=4), rqr.SharedMidpoint(0, 0), rate=rate, draws=5000)
    half_width = dynamic.problem.prior.half_width.mean
    prior = rqr.JointPrior(rqr.Gaussian([20], [[4]]), rqr.Gaussian([half_width], [[half_width**2 / 16]]))
    static = rqr.sample_static(np.ones((100, 1)), y, rate=rate, prior=prior, draws=5000)
    assert_same_law(dynamic.endpoints().isel(row=[0]), static.endpoints([[1]]))


@pytest.mark.parametrize("step_sd", [0.05, 0.5, 5.0])
def test_gaps_get_about_the_true_models_interval_however_fast_the_level_moves(step_sd):
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(0, step_sd, 500)) + rng.normal(size=500)
    is_gap = np.arange(500) % 3 == 1
    ends = rqr.sample_dynamic(np.where(is_gap, np.nan, y), rqr.Trend(), tilt="equal-tailed").predict_interval()[is_gap]
    covariance = 1e4 + step_sd**2 * np.minimum.outer(*[np.arange(500)] * 2) + np.eye(500)
    true_sd = np.sqrt(np.linalg.inv(np.linalg.inv(covariance)[is_gap][:, is_gap]).diagonal())
    assert np.diff(ends).mean() == pytest.approx(2 * 1.645 * true_sd.mean(), rel=0.2)
    assert covered(ends, y[is_gap]) == pytest.approx(0.9, abs=0.06)


def test_a_forecast_is_a_fit_with_the_future_missing():
    y = seasonal_series(120)[0]
    model = rqr.Trend(m0=20, C0=4) + rqr.Seasonal(12, 1, m0=0, C0=2)
    evolution = rqr.SharedMidpoint([0.1, 0.01, 0.01], width_drift=0.05)
    post = rqr.sample_dynamic(y[:110], model, evolution, draws=3000)
    extended = rqr.sample_dynamic(np.r_[y[:110], np.full(10, np.nan)], model, evolution, draws=3000, seed=1)
    assert_same_law(post.forecast_roots(10), extended.endpoints().isel(row=slice(110, None)))
    np.testing.assert_allclose(post.predict_interval(horizon=10), extended.predict_interval()[110:], atol=0.15)


def test_the_width_follows_a_covariate_and_a_season_into_the_future():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 613)
    sd = 1 + 0.5 * x + 0.35 * np.sin(np.pi * np.arange(613) / 6)
    y = 2 * x + sd * rng.normal(size=613)
    post = rqr.sample_dynamic(y[:601], rqr.Trend() + rqr.Seasonal(12, 1) + rqr.Regression(x[:601] + 50))
    widths = np.diff(np.vstack([post.predict_interval(), post.predict_interval(x[601:] + 50, horizon=12)])).ravel()
    for rows in (slice(601), slice(601, None)):
        assert np.abs(widths[rows] / 3.29 - sd[rows]).mean() < 0.15


COVARIATES = pd.DataFrame(np.random.default_rng(1).normal(size=(120, 2)), columns=["price", "sun"])
SALES = seasonal_series(120)[0] + COVARIATES @ [2.0, -1.0]


@short_runs
@pytest.mark.parametrize(
    "evolution",
    [
        None,
        rqr.Discount(0.95),
        pytest.param(rqr.Discount(), marks=pytest.mark.slow),
        pytest.param(rqr.LearnedScales(), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_shifting_or_rescaling_a_covariate_changes_no_fit(evolution):
    frames = COVARIATES, COVARIATES * [1e4, 1e-3] + [1e8, -2.3]
    plain, moved = (rqr.sample_dynamic(SALES, rqr.Trend() + rqr.Regression(X), evolution, draws=3000) for X in frames)
    assert_same_law(plain.endpoints().isel(row=slice(0, None, 10)), moved.endpoints().isel(row=slice(0, None, 10)))
    assert_same_law(plain.forecast_roots(3, frames[0][:3]), moved.forecast_roots(3, frames[1][:3]))
    assert plain.checks[0].coverage > 0.85


@short_runs
def test_what_a_discount_froze_is_for_the_users_own_covariates():
    X = COVARIATES + 3
    post = rqr.sample_dynamic(SALES, rqr.Trend() + rqr.Regression(X), rqr.Discount(0.95), draws=3000)
    spelled_out = rqr.StateSpace(np.c_[np.ones(120), X], np.eye(3), post.m0, post.C0)
    again = rqr.sample_dynamic(SALES, spelled_out, post.frozen_evolution(), rate=post.rate, draws=3000)
    assert_same_law(post.endpoints().isel(row=[0, 60, 119]), again.endpoints().isel(row=[0, 60, 119]))
    future = {"f": [1, 4, 2], "W": post.frozen_evolution().W[-1]}
    assert_same_law(post.forecast_roots(3, **future), again.forecast_roots(3, **future))


def test_states_and_coefficients_carry_names_and_future_columns_are_matched_by_them():
    post = rqr.sample_dynamic(SALES, rqr.Trend(2) + rqr.Seasonal(12, 1) + rqr.Regression(COVARIATES), keep_states=True)
    names = ["level", "slope", "cos(1/12)", "sin(1/12)", "price", "sun"]
    exported = post.to_arviz()["posterior"]
    assert list(exported.states.state) == list(exported.last_state.state) == names
    np.testing.assert_allclose(exported.last_state, exported.states.isel(row=-1), atol=1e-6)
    assert post.summary().parameters["mean"]["last_state[upper, price]"] == pytest.approx(2, abs=0.4)
    assert post.summary().checks.width.item() == pytest.approx(post.interval().width.mean().item())

    future = COVARIATES[:3]
    assert post.forecast_roots(3, future[["sun", "price"]]).identical(post.forecast_roots(3, future))
    with pytest.raises(ValueError, match=r"lacks the fitted column\(s\) \['sun'\]"):
        post.forecast_roots(3, future.rename(columns={"sun": "rain"}))
    with pytest.raises(ValueError, match="pass horizon= too"):
        post.predict_interval(future)
