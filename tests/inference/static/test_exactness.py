"""The static samplers against oracles that share no code with them."""

import jax
import numpy as np
import pytest
from band_coverage import bands_hold
from scipy import optimize, stats

import rqr_jax as rqr
from rqr_jax import kernels
from tests.support import (
    assert_matches_reference,
    assert_same_law,
    assert_within_errors,
    moments,
    plain_loss,
    reference,
    short_runs,
    skewed_line,
)


@pytest.mark.parametrize("tilt", [0.0, -0.12])
@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_the_samplers_match_quadrature(tilt, method):
    rng = np.random.default_rng(3)
    y, rate = rng.gamma(4, size=40) / 2, rng.uniform(0.5, 1.5, 40)
    a, b = np.meshgrid(*[np.linspace(-6, 12, 900)] * 2)
    energy = sum(w * plain_loss(value, a, b, 0.8, tilt) for w, value in zip(rate, y, strict=True))
    energy += ((a - 1) ** 2 + (b - 1) ** 2) / (2 * 4)
    weights = np.exp(energy.min() - energy)

    prior = rqr.Gaussian([1.0], [[4.0]])
    post = rqr.sample_static(np.ones((40, 1)), y, 0.8, tilt=tilt, rate=rate, prior=prior, method=method, draws=20_000)
    for end, values in {"lower": np.minimum(a, b), "upper": np.maximum(a, b)}.items():
        mean = np.average(values, weights=weights)
        exact = mean, np.average((values - mean) ** 2, weights=weights)
        for (estimate, error), truth in zip(moments(post.endpoints([[1]])[end]), exact, strict=True):
            assert_within_errors(estimate - truth, error)


def test_gibbs_matches_nuts_and_hmc_at_each_sign_of_tilt():
    X, y = skewed_line()
    y[::17] = np.nan
    gibbs, nuts, hmc = (
        rqr.sample_static(X, y, tilts=[-0.06, 0, 0.08], method=method, draws=draws).endpoints(X[:5], adjust=False)
        for method, draws in [("gibbs", 8000), ("nuts", 1000), ("hmc", 8000)]
    )
    for index in range(3):
        assert_same_law(gibbs.isel(tilt=index), nuts.isel(tilt=index))
        assert_same_law(gibbs.isel(tilt=index), hmc.isel(tilt=index))


def test_hmc_matches_gibbs_where_most_rows_are_far():
    X, y = skewed_line(4000)
    options = {"tilt": -0.05 * (1 + X[:, 1] / 2), "rate": 1 + X[:, 2] ** 2, "draws": 5000}
    auto, gibbs = (rqr.sample_static(X, y, method=method, **options) for method in ("auto", "gibbs"))
    assert auto.method == "hmc"
    assert_same_law(auto.endpoints(X[:5]), gibbs.endpoints(X[:5]))


@pytest.mark.parametrize("name", ["static_plain", "static_tilted"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_the_samplers_match_the_authors_runs(name, dtype, method):
    case = reference(name)
    options = {key: case[key] for key in ("coverage", "tilt", "rate")} | {"prior": rqr.Ridge(case["prior_sd"])}
    post = rqr.sample_static(case["X"], case["y"], method=method, draws=6000, dtype=dtype, **options)
    assert_matches_reference(post.endpoints(np.array(case["X"])[case["rows"]]), case)


@pytest.mark.parametrize("tilt", [0.0, -0.08])
def test_no_general_optimizer_improves_on_the_mode(tilt):
    X, y = skewed_line()

    def energy(flat):
        return 0.5 * plain_loss(y, *(flat.reshape(2, 3) @ X.T), 0.9, tilt).sum() + flat @ flat / (2 * 9)

    mode = rqr.sample_static(X, y, tilt=tilt, rate=0.5, prior=rqr.Ridge(3), method="map").coefficients.values.ravel()
    starts = [mode, rqr.pilot(X, y).coefficients.ravel()]
    found = [optimize.minimize(energy, start, method=how).fun for start in starts for how in ("Nelder-Mead", "BFGS")]
    assert energy(mode) < min(found) + 2e-3

    with jax.enable_x64(True):
        ecm = kernels.static_ecm(kernels.make_regression(X, 1 / 9), kernels.make_target(y, rate=0.5, tilt=tilt))
        state = jax.lax.fori_loop(0, 1000, lambda _, state: ecm.step(None, state)[0], ecm.init(starts[1].reshape(2, 3)))
    assert energy(np.ravel(state.position)) == pytest.approx(energy(mode), abs=2e-3)


@short_runs
@pytest.mark.parametrize("method", ["gibbs", "hmc", "map", "vb"])
def test_with_many_rows_the_fit_is_the_population_window(method):
    noise, rng = stats.gamma(4, loc=-4), np.random.default_rng(0)
    X = np.column_stack([np.ones(30_000), rng.normal(size=30_000)])
    y = X @ [1, 2] + noise.rvs(30_000, random_state=rng)
    tilts = [rqr.population.recovery_tilt(noise, 0.8, "shortest"), 0, 0.3]
    fitted = rqr.sample_static(X, y, 0.8, tilts=tilts, method=method, warmup=200, draws=700).interval([[1, 0]])
    windows = np.array([rqr.population.window(noise, 0.8, tilt) for tilt in tilts]) + 1
    np.testing.assert_allclose(np.hstack([fitted.lower, fitted.upper]), windows, atol=0.12)


@pytest.mark.parametrize("noise", ["normal", "skewed", "uneven"])
@pytest.mark.parametrize("rows", [100, pytest.param(500, marks=pytest.mark.slow)])
def test_default_bands_hold_the_true_ends(noise, rows):
    hits = np.array([bands_hold(noise, rows, seed) for seed in range(100)])
    for end in hits.mean(2).T:
        assert end.mean() == pytest.approx(0.9, abs=0.03 + 3 * stats.sem(end))


def test_the_sandwich_narrows_the_steep_end_of_a_skewed_law():
    post = rqr.sample_static(np.ones((1000, 1)), np.random.default_rng(0).exponential(size=1000))
    assert post.interval([[1]], adjust=False).lower_sd > 1.4 * post.interval([[1]]).lower_sd
