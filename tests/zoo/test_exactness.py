"""A formula model's fast sampler against NUTS on the same object, and its density against one written out."""

import arviz
import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density

import rqr_jax as rqr
from tests.support import assert_same_law, assert_same_moments, clinic_visits, few_divergences, plain_loss, short_runs

# The wards have no effect and few rows each, so their prior outweighs the loss.
DATA = clinic_visits(100, patients=8).assign(ward=np.arange(100) % 25)
SOME = DATA[::14]


def assert_agrees_with_nuts(model, draws=1000):
    options = {"tilts": [0.0, -0.04], "chains": 2}
    fast = model.sample(draws=4 * draws, **options)
    nuts = model.sample(method="nuts", draws=draws, warmup=400, **options)
    for tilt in range(2):
        assert_same_law(*(post.endpoints(SOME).isel(tilt=tilt) for post in (fast, nuts)))
        assert_same_moments(*(post.to_arviz()["posterior"]["term_sd"].isel(tilt=tilt) for post in (fast, nuts)))
    return fast, nuts


@short_runs
@pytest.mark.parametrize(
    ("formula", "width"),
    [
        ("y ~ s(age, k=6) + (1 + dose | patient) + (1 | ward)", None),
        pytest.param(
            "y ~ s(age, period=6.3, k=5) + s(dose, by=sex, k=4) + (1 | clinic/patient)", "1", marks=pytest.mark.slow
        ),
        pytest.param(
            "y ~ s(age, dose, k=4) + (1 | nurse) + (1 | clinic)", "age + (1 | patient)", marks=pytest.mark.slow
        ),
        pytest.param("y ~ gp(age, k=10) + (dose | patient)", None, marks=pytest.mark.slow),
    ],
)
def test_the_fast_sampler_agrees_with_nuts_tilted_and_not(formula, width):
    assert_agrees_with_nuts(rqr.Model(formula, DATA, width=width))


@short_runs
@pytest.mark.slow
@few_divergences
def test_sampled_scales_agree_with_nuts_tilted_and_not():
    model = rqr.Model("y ~ s(age, k=5) + (1 | nurse) + (1 | patient)", DATA, width="1", scales="sampled")
    fast, nuts = assert_agrees_with_nuts(model)
    for tilt in range(2):
        assert_same_moments(*(np.sqrt(post.scales.values[tilt]) for post in (fast, nuts)))


@short_runs
def test_plain_numpyro_runs_the_model_and_arviz_finds_no_likelihood():
    model = rqr.Model("y ~ dose + (1 | clinic)", DATA)
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0), tilt="shortest")
    ends = np.asarray(mcmc.get_samples(group_by_chain=True)["ends"])[..., ::14]
    assert_same_law({"lower": ends[:, :, 0], "upper": ends[:, :, 1]}, model.sample(tilt="shortest").endpoints(SOME))
    assert {"dose", "(1 | clinic)"} < set(mcmc.get_samples())
    assert not {"log_likelihood", "observed_data"} & set(arviz.from_numpyro(mcmc).groups())


def test_with_no_anchor_the_density_is_normal_sites_times_the_loss():
    data = DATA.assign(y=DATA.y.mask(DATA.index == 3))
    model = rqr.Model("y ~ s(age) + (1 | patient)", data, coverage=0.8, anchor=False)
    post = model.sample(tilt=-0.05)
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        sites = {site.name: 0.1 * rng.normal(size=site.shape) for site in model._sites}
        found, trace = log_density(model, (-0.05,), {}, sites)
        lower, upper = np.asarray(trace["ends"]["value"])
        traced = jax.jit(lambda tilt: log_density(model, (tilt,), {}, sites)[0])(-0.05)
    normals = np.concatenate([value.ravel() for value in sites.values()])
    losses = post.rate * plain_loss(data.y, lower, upper, 0.8, post.row_tilts.values)
    expected = -np.sum(normals**2 + np.log(2 * np.pi)) / 2 - np.nansum(losses)
    assert [float(found), float(traced)] == pytest.approx([expected] * 2)


@pytest.mark.slow
def test_float32_matches_float64_far_from_the_origin():
    model = rqr.Model("y ~ s(age) + (1 | patient)", DATA.assign(y=DATA.y + 1e5, age=DATA.age + 2000))
    single, double = (model.sample(dtype=dtype, seed=seed) for seed, dtype in enumerate(["float32", "float64"]))
    assert_same_law(*(post.endpoints().isel(row=slice(0, None, 14)) for post in (single, double)))


def test_a_learned_rate_has_its_conjugate_mean():
    rate = rqr.LearnedRate(shape=2.0, rate=1.0, loss_scale=0.5)
    post = rqr.Model("y ~ s(age) + (1 | patient)", DATA).sample(rate=rate)
    expected = (2 + len(DATA)) / (1 + len(DATA) * post.losses().per_draw / 0.5) / 0.5
    assert float(post.rate.mean()) == pytest.approx(float(expected.mean()), rel=0.02)
