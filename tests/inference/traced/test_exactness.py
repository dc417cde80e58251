"""`sample_model` against quadrature, and against NumPyro's own NUTS on the same function."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions, handlers
from numpyro.contrib.control_flow import scan

import rqr_jax as rqr
from tests.support import (
    assert_same_moments,
    assert_within_errors,
    clinic_visits,
    few_divergences,
    moments,
    nuts_draws,
    plain_loss,
    seasonal_series,
    short_runs,
)

Y = np.random.default_rng(0).gamma(4, size=60) / 2


def interval_of_one_law(y, weights=1.0):
    midpoint = numpyro.sample("midpoint", distributions.Normal(1, 2))
    half_width = numpyro.sample("half_width", distributions.Gamma(3, 2))
    with handlers.scale(scale=weights):
        rqr.factor("rqr", y, midpoint - half_width, midpoint + half_width, coverage=0.8, tilt=0.3, rate=9.0)


def moments_by_quadrature(tilt, rates):
    m, h = np.meshgrid(np.linspace(-1, 6, 350), np.linspace(0.005, 5, 300), indexing="ij")
    losses = plain_loss(Y, (m - h)[..., None], (m + h)[..., None], 0.8, tilt) @ rates
    density = np.exp(2 * np.log(h) - 2 * h - (m - 1) ** 2 / 8 - losses)
    values = np.stack([m, h])
    mean = np.average(values, (1, 2), density)
    return mean, np.average((values - mean[:, None, None]) ** 2, (1, 2), density)


@pytest.mark.parametrize("method", ["hmc", "nuts"])
def test_each_member_of_a_grid_matches_quadrature_with_the_models_own_weights(method):
    weights = np.linspace(0.5, 1.5, len(Y))
    tilts, rates = [-0.08, 0.05], [0.5, 1.5]
    post = rqr.sample_model(interval_of_one_law, Y, weights, tilts=tilts, rates=rates, method=method, draws=2500)
    draws = post.samples().to_dataarray().transpose(..., "variable").sel(variable=["midpoint", "half_width"])
    for tilt in tilts:
        for rate in rates:
            found = moments(draws.sel(tilt=tilt, rate=rate))
            for (value, error), expected in zip(found, moments_by_quadrature(tilt, rate * weights), strict=True):
                assert_within_errors(value - expected, error)


def with_a_sampled_rate(y, tilt=0.0):
    midpoint = numpyro.sample("midpoint", distributions.Normal(1, 2))
    half_width = numpyro.sample("half_width", distributions.Gamma(3, 2))
    rate = numpyro.sample("rate", distributions.Gamma(2, 1))
    numpyro.factor("normalizer", len(y) * jnp.log(rate))
    rqr.factor("rqr", y, midpoint - half_width, midpoint + half_width, tilt=tilt, rate=rate)


def one_row_at_a_time(y, tilt=0.0):
    half_width = numpyro.sample("half_width", distributions.LogNormal(0.5, 0.2))

    def step(level, value):
        level = level + 0.2 * numpyro.sample("step", distributions.Normal())
        rqr.factor("rqr", value, level - half_width, level + half_width, tilt=tilt, rate=0.6)
        return level, None

    scan(step, numpyro.sample("midpoint", distributions.Normal(2, 1)), jnp.asarray(y[:20]))


def path_and_line(y, tilt=0.0):
    roots = rqr.zoo.states("level", rqr.Trend(), rqr.FixedEvolution(0.02), y=y)
    roots += rqr.zoo.linear("b", np.cos(np.arange(len(y))), y=y, level=False)
    numpyro.deterministic("midpoint", roots[:, 30].mean())
    numpyro.deterministic("half_width", jnp.ptp(roots[:, 30]) / 2)
    rqr.factor("rqr", y, *roots, tilt=tilt, rate=0.6)


@short_runs
@pytest.mark.slow
@few_divergences
@pytest.mark.parametrize(
    ("model", "method", "tilt"),
    [(with_a_sampled_rate, "auto", 0.0), (one_row_at_a_time, "auto", -0.05), (path_and_line, "gibbs", -0.05)],
)
def test_an_unusual_model_agrees_with_plain_nuts(model, method, tilt):
    y = seasonal_series(60)[0] if method == "gibbs" else Y
    ours = rqr.sample_model(model, y, tilts=[tilt], method=method, chains=2, draws=2500).samples().isel(tilt=0)
    plain = nuts_draws(model, y, tilt, draws=3000)
    for name in {"midpoint", "half_width", "rate"} & set(plain):
        assert_same_moments(ours[name], plain[name])


@short_runs
def test_a_formula_model_is_sampled_in_the_responses_own_units():
    data = clinic_visits(100, patients=6)
    model = rqr.Model("y ~ dose + (1 | patient)", data.assign(y=500 + 30 * data.y))
    own = model.sample(tilt=np.full(100, -2.0)).endpoints().isel(row=slice(4))
    traced = rqr.sample_model(model, tilt=-2.0).endpoints().isel(row=slice(4))
    for end in ("lower", "upper"):
        assert_same_moments(own[end], traced[end])


def test_single_precision_has_the_law_of_double():
    single, double = (
        rqr.sample_model(interval_of_one_law, Y, tilt=0.0, rate=1.0, dtype=dtype, seed=seed).samples("half_width")
        for seed, dtype in enumerate(["float32", "float64"])
    )
    assert single.half_width.dtype == np.float32
    assert_same_moments(single.half_width, double.half_width)
    assert not jax.enable_x64.value
