"""`rqr.Gibbs` inside NumPyro's MCMC, against NumPyro's NUTS on the same function."""

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions, handlers
from numpyro.infer import MCMC

import rqr_jax as rqr
from rqr_jax.kernels.traced import block_sweep
from tests.support import assert_same_moments, clinic_visits, nuts_draws, seasonal_series

VISITS = clinic_visits(80, patients=6)
SERIES = np.where(np.arange(48) % 17 == 5, np.nan, seasonal_series(48)[0])
COVARIATE = np.random.default_rng(0).normal(size=48)
SEASONAL = rqr.Trend() + rqr.Seasonal(12, 1)


def fitted(y, roots, tilt=-0.05):
    rqr.factor("rqr", y, *roots, coverage=0.8, tilt=tilt, rate=0.6)
    numpyro.deterministic("ends", jnp.stack(rqr.order(*roots[:, ::16])))


def line(y=VISITS.y, **options):
    return rqr.zoo.linear("b", VISITS[["dose"]], y=y, **options)


def level(evolution=None, y=SERIES, **options):
    return rqr.zoo.states("level", SEASONAL, evolution or rqr.FixedEvolution(0.02), y=y, **options)


def static():
    curve = rqr.zoo.smooth("f", VISITS.age, y=VISITS.y, knots=5, on="midpoint", sd=2.0)
    fitted(VISITS.y, line() + curve + rqr.zoo.groups("u", VISITS.patient, y=VISITS.y, sd=1.0))


def shared_midpoint_and_own_site():
    slope = numpyro.sample("slope", distributions.Uniform(-jnp.ones(1), 1).to_event(1))
    fitted(SERIES, level(rqr.SharedMidpoint()) + slope * COVARIATE)


def two_rows_a_time_in_reverse():
    times = np.arange(48) // 2
    fitted(SERIES, level(y=SERIES[::2])[::-1, times])


MODELS = {
    "static": static,
    "a path for each root": lambda: fitted(SERIES, level()),
    "shared midpoint and own site": shared_midpoint_and_own_site,
    "learned scales": lambda: fitted(SERIES, level(rqr.LearnedScales(shape=20, rate=0.3)), tilt=0.0),
    "formula": rqr.Model("y ~ dose + (1 | patient)", VISITS[:48]),
}
QUICK = ("static", "a path for each root")


def assert_gibbs_agrees_with_nuts(model, draws=6000):
    gibbs = nuts_draws(model, kernel=rqr.Gibbs(model), draws=draws)
    nuts = nuts_draws(model, draws=2500)
    assert set(gibbs) == set(nuts)
    for name in {"ends", "slope", "level_scales", "b_width_scale_root"} & set(nuts):
        assert_same_moments(gibbs[name], nuts[name])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in MODELS]
)
def test_gibbs_and_nuts_sample_one_function_alike(name):
    assert_gibbs_agrees_with_nuts(MODELS[name])


@pytest.mark.slow
def test_the_sweep_alone_is_exact_where_rows_share_times_and_the_roots_are_reversed(monkeypatch):
    monkeypatch.setattr(block_sweep, "_MOVES_PER_SWEEP", 1)
    monkeypatch.setattr(block_sweep.PathBlock, "move", lambda self, key, path, around: (path, jnp.float32(0.87)))
    monkeypatch.setattr(block_sweep.BlockSweep, "_found_curvatures", lambda self, roots: jnp.full(2, 0.2))
    assert_gibbs_agrees_with_nuts(two_rows_a_time_in_reverse, draws=20_000)


def test_it_takes_vectorized_chains_traced_arguments_and_arviz():
    def model(tilt):
        fitted(VISITS.y, line(sd=2.0), tilt)

    options = {"num_chains": 2, "chain_method": "vectorized", "jit_model_args": True, "progress_bar": False}
    mcmc = MCMC(rqr.Gibbs(model), num_warmup=100, num_samples=400, **options)
    midpoints = []
    for tilt in (-0.2, 0.2):
        mcmc.run(jax.random.key(0), jnp.asarray(tilt))
        midpoints.append(mcmc.get_samples()["ends"].mean())
    assert midpoints[1] - midpoints[0] > 0.2
    data = arviz.from_numpyro(mcmc)
    assert arviz.rhat(data).ends.max() < 1.03
    assert not hasattr(data, "log_likelihood")


def also_observed(roots, law):
    numpyro.sample("other", law(roots[0]), obs=jnp.zeros(roots.shape[1]))
    return roots


REFUSED = {
    r"not linear in the sites \['b_level', 'b_midpoint', 'b_width'\]": lambda: fitted(VISITS.y, jnp.exp(line() / 9)),
    r"not linear in the sites \['level'\]": lambda: fitted(SERIES, jnp.maximum(level(), -1e9)),
    "one block multiplies another": lambda: fitted(
        VISITS.y, rqr.zoo.groups("u", VISITS.clinic) * rqr.zoo.groups("v", VISITS.nurse)
    ),
    "not linear in its blocks' sites": lambda: fitted(VISITS.y, jnp.floor(line())),
    "is not Gaussian in them": lambda: fitted(VISITS.y, also_observed(line(), distributions.Cauchy)),
    "other than the loss depends on a state path": lambda: fitted(SERIES, also_observed(level(), distributions.Normal)),
    "reads more than one value": lambda: fitted(SERIES, jnp.cumsum(level(), axis=1)),
    "changes the prior of the state path": lambda: fitted(SERIES, handlers.scale(level, 0.5)()),
    "tilt or rate depend": lambda: (roots := line(), fitted(VISITS.y, roots, tilt=roots[0] / 100)),
    "no linear or state-path site": lambda: fitted(
        VISITS.y, numpyro.sample("r", distributions.Normal().expand([2, 1]))
    ),
    "has no rate": lambda: rqr.factor("rqr", VISITS.y, *line()),
    "never calls rqr.factor": line,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_model_that_it_cannot_draw_is_refused_with_the_reason(reason):
    with pytest.raises(ValueError, match=reason):
        nuts_draws(REFUSED[reason], kernel=rqr.Gibbs(REFUSED[reason]))
