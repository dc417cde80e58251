"""The dynamic samplers against the authors' runs, NUTS, quadrature and the static sampler."""

import numpy as np
import pytest
from scipy import stats

import rqr_jax as rqr
from tests.support import (
    assert_matches_reference,
    assert_same_law,
    assert_within_errors,
    dense_path_prior,
    mean_and_error,
    moments,
    plain_loss,
    reference,
    seasonal_series,
    short_runs,
    skewed_line,
)

pytestmark = short_runs


def fit_case(case, evolution, **options):
    model = rqr.StateSpace(*(case[key] for key in ("f", "G", "m0", "C0", "component_sizes")))
    settings = {key: case[key] for key in ("coverage", "rate", "tilt")} | {"draws": 5000}
    return rqr.sample_dynamic(case["y"], model, evolution, **settings | options)


@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": "float32"}, pytest.param({"parallel": True, "draws": 1500}, marks=pytest.mark.slow)],
    ids=str,
)
def test_a_tilted_fixed_evolution_matches_the_authors_run(options):
    case = reference("dynamic_tilted")
    assert_matches_reference(fit_case(case, rqr.FixedEvolution(case["W"]), **options).endpoints(), case)


def test_the_discount_template_and_its_fit_match_the_authors_run():
    case = reference("dynamic_discount")
    post = fit_case(case, rqr.Discount(case["discounts"], case["reference_variance"]))
    np.testing.assert_allclose(post.frozen_evolution().W, case["W"], rtol=1e-5, atol=1e-8)
    assert_matches_reference(post.endpoints(), case)


def test_learned_scales_match_the_authors_run():
    case = reference("dynamic_scales")
    post = fit_case(case, rqr.LearnedScales(**case["scale_prior"]))
    assert_matches_reference(post.endpoints(), case)
    (mean, error), expected = mean_and_error(post.scales), case["scales"]
    slack = 0.1 * np.array(expected["sd"]) + 4 * np.hypot(error, expected["mcse"])
    np.testing.assert_array_less(np.abs(mean - expected["mean"]), slack)


SHORT = np.where(np.arange(36) % 11 == 4, np.nan, seasonal_series(36)[0] - 20)
SHORT_MODEL = rqr.Trend(m0=0, C0=4) + rqr.Autoregressive([0.5, 0.2], m0=0, C0=0.5)


def both_methods(evolution, **options):
    return (
        rqr.sample_dynamic(SHORT, SHORT_MODEL, evolution, coverage=0.7, rate=1.5, method=method, draws=draws, **options)
        for method, draws in [("gibbs", 12_000), ("nuts", 1500)]
    )


@pytest.mark.slow
def test_gibbs_matches_nuts_tilted_and_not():
    tilts = np.outer([0, -0.15], np.linspace(0.5, 1.5, 36))
    gibbs, nuts = (post.endpoints() for post in both_methods(rqr.FixedEvolution([0.01, 0.03, 0]), tilts=tilts))
    for index in range(2):
        assert_same_law(gibbs.isel(tilt=index), nuts.isel(tilt=index))


@pytest.mark.filterwarnings("ignore:.*transitions diverged")
@pytest.mark.slow
def test_gibbs_matches_nuts_with_learned_scales():
    gibbs, nuts = both_methods(rqr.LearnedScales(3, [0.04, 0.1]))
    assert_same_law(gibbs.endpoints(), nuts.endpoints())
    for (a, a_error), (b, b_error) in zip(moments(np.log(gibbs.scales)), moments(np.log(nuts.scales)), strict=True):
        assert_within_errors(a - b, np.hypot(a_error, b_error))


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
@pytest.mark.slow
def test_with_no_information_in_the_data_the_scales_keep_their_prior():
    """Long enough for every knot spacing, with padding, a partial stretch and singular templates."""
    model = rqr.Trend(2, m0=0, C0=1) + rqr.Seasonal(7, 1, m0=0, C0=1) + rqr.Autoregressive([0.5, 0.2], m0=0, C0=1)
    evolution = rqr.LearnedScales([2, 5, 3], [0.01, 0.5, 0.1], templates=[0, 1, 1, 1, 1, 0])
    post = rqr.sample_dynamic(seasonal_series(300)[0], model, evolution, rate=1e-14, draws=1500, warmup=100)
    prior = stats.loggamma([2, 5, 3])
    exact = np.log([0.01, 0.5, 0.1]) - prior.mean(), prior.var()
    for (estimate, error), truth in zip(moments(np.log(post.scales)), exact, strict=True):
        assert_within_errors(estimate - truth, error)
    assert post.summary().parameters.ess.min() > 1000


def test_with_no_evolution_noise_the_static_sampler_agrees():
    X, y = skewed_line()
    y[::13] = np.nan
    options = {"tilt": -0.06, "rate": 0.6, "draws": 5000}
    dynamic = rqr.sample_dynamic(y, rqr.Regression(X, m0=0, C0=9), rqr.FixedEvolution(0), **options)
    static = rqr.sample_static(X, y, prior=rqr.Ridge(3), **options)
    assert_same_law(dynamic.endpoints().isel(row=slice(0, None, 40)), static.endpoints(X[::40]))


def test_no_nearby_path_improves_on_the_mode():
    case = reference("dynamic_tilted")
    mode = fit_case(case, rqr.FixedEvolution(case["W"]), method="map", keep_states=True).states()
    y, rng = np.array(case["y"], float), np.random.default_rng(0)
    mean, covariance, design = dense_path_prior(60, *(np.array(case[key]) for key in ("f", "G", "m0", "C0", "W")))
    precision = np.linalg.inv(covariance)

    def energy(paths):
        prior = np.einsum("ki,ij,kj", paths - mean, precision, paths - mean) / 2
        return prior + case["rate"] * np.nansum(plain_loss(y, *(paths @ design.T), case["coverage"], case["tilt"]))

    paths = mode.to_numpy()[0, 0].transpose(0, 2, 1).reshape(2, -1)
    steps = 0.01 * rng.multivariate_normal(mean, covariance, (200, 2)) - 0.01 * mean
    assert energy(paths) < min(energy(paths + sign * step) for step in steps for sign in (-1, 1)) + 1e-3


@pytest.mark.parametrize("kind", ["fixed", "learned", "discount"])
@pytest.mark.slow
def test_a_forecast_is_a_fit_with_the_future_missing(kind):
    y, x = seasonal_series(70)[0], np.random.default_rng(1).normal(size=70)
    evolution = {
        "fixed": rqr.FixedEvolution([0.01, 1e-4, 1e-3, 1e-3, 0.01]),
        "learned": rqr.LearnedScales(6, [0.002, 0.005, 0.05]),
        "discount": rqr.Discount(0.97, 1.0),
    }[kind]

    def fit(y, evolution):
        model = rqr.Trend(2, m0=[20, 0], C0=[4, 0.01]) + rqr.Seasonal(12, 1, m0=0, C0=2)
        model += rqr.Regression(x[: len(y)], m0=0, C0=1)
        return rqr.sample_dynamic(y, model, evolution, rate=1, draws=4000)

    post = fit(y[:60], evolution)
    if kind == "discount":
        evolution = rqr.FixedEvolution(np.pad(post.frozen_evolution().W, [(0, 10), (0, 0), (0, 0)], "edge"))
    extended = fit(np.r_[y[:60], np.full(10, np.nan)], evolution).endpoints().isel(row=slice(60, None))
    assert_same_law(post.forecast_roots(10, x[60:]), extended)
