"""`rqr.Gibbs` and `rqr.sample_model` against NumPyro's NUTS on the same functions."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import baselines
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import HalfNormal, Normal
from numpyro.infer import MCMC, NUTS, init_to_median
from timing import quick_mode, show

import rqr_jax as rqr

EXAMPLES = Path(__file__).parents[1] / "examples"
TILTS = 16


def path_model(y, components, evolution):
    rate = float(np.mean(rqr.sample_dynamic(y, components, evolution, method="map").rate))

    def model():
        roots = rqr.zoo.states("level", components, evolution, y=y)
        rqr.factor("rqr", y, *roots, rate=rate)
        numpyro.deterministic("ends", jnp.stack(rqr.order(*roots[:, ::25])))

    return model


def path_models(steps):
    y, (f, G, W, m0, C0) = baselines.dynamic_workload(steps)
    co2 = pd.read_csv(EXAMPLES / "co2.csv").iloc[-steps:, 1].to_numpy()
    seasonal = rqr.Trend(2) + rqr.Seasonal(12, 2)
    quicker = rqr.FixedEvolution([0.01, 1e-4] + [1e-3] * 4)
    return {
        "benchmark system": partial(path_model, y, rqr.StateSpace(f, G, m0, C0), rqr.FixedEvolution(W)),
        "its W, our start": partial(path_model, y, seasonal, rqr.FixedEvolution(W)),
        "quicker W": partial(path_model, y, seasonal, quicker),
        "no slope": partial(path_model, y, rqr.Trend() + rqr.Seasonal(12, 2), rqr.FixedEvolution([0.01] + [1e-3] * 4)),
        "shared midpoint": partial(path_model, y, seasonal, None),
        "shared midpoint, CO2": partial(path_model, co2, rqr.Trend(2) + rqr.Seasonal(52.18, 2), None),
    }


def effective_draws_a_second(kernel, draws, warmup):
    """The least over both ends at 20 times, after the warm-up and the compiling."""
    state = kernel.init(jax.random.key(0), warmup, None, (), {})
    sites = kernel.postprocess_fn((), {})

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, sites(state.z)["ends"]

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=draws))
    state, _ = jax.block_until_ready(run(state))
    start = time.perf_counter()
    ends = np.asarray(run(state)[1], float)
    took = time.perf_counter() - start
    return min(effective_sample_size(ends[None]).min(), draws) / took


def gibbs_rows(is_quick):
    draws = 100 if is_quick else 500
    for name, make in list(path_models(50 if is_quick else 500).items())[: 1 if is_quick else None]:
        model = make()
        gibbs = effective_draws_a_second(rqr.Gibbs(model), 8 * draws, draws)
        nuts = effective_draws_a_second(NUTS(model), draws, draws)
        yield {"model": name, "Gibbs": gibbs, "NUTS": nuts, "Gibbs / NUTS": gibbs / nuts}


def lines(X, y, tilt=0.0):
    beta = numpyro.sample("beta", Normal(jnp.array([[-1.0], [1.0]]) * np.eye(1, X.shape[1]), 3).to_event(2))
    rqr.factor("rqr", y, *(beta @ X.T), tilt=tilt, rate=0.5)


def groups(X, y, tilt=0.0):
    slopes = numpyro.sample("slopes", Normal(0, 3).expand([X.shape[1]]).to_event(1))
    scale = numpyro.sample("scale", HalfNormal(2))
    effects = numpyro.sample("effects", Normal().expand([20]).to_event(1))
    half_width = numpyro.sample("half_width", HalfNormal(5))
    midpoint = X @ slopes + scale * effects[np.arange(len(y)) % 20]
    rqr.factor("rqr", y, midpoint - half_width, midpoint + half_width, tilt=tilt, rate=0.5)


def blocks(X, y, tilt=0.0):
    roots = rqr.zoo.linear("b", X[:, 2:], y=y) + rqr.zoo.smooth("f", X[:, 1], y=y, knots=10)
    rqr.factor("rqr", y, *roots, tilt=tilt, rate=0.5)


GRIDS = {"lines": (lines, 1000), "tall lines": (lines, 20_000), "groups": (groups, 1000), "blocks": (blocks, 500)}


def cold_grid(name, way):
    """Four chains of 1,000 draws at each tilt. Four separate runs are timed, and the last three stand for 15."""
    model, rows = GRIDS[name]
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 4))])
    y = X.sum(1) + (rng.gamma(4, size=rows) - 4) / 2
    if model is groups:
        y += rng.normal(size=20)[np.arange(rows) % 20]
    tilts = np.linspace(-0.1, 0.05, TILTS)
    times = [time.perf_counter()]
    if way == "grid":
        rqr.sample_model(model, X, y, tilts=tilts, draws=1000)
        return time.perf_counter() - times[0]
    for tilt in tilts[::5]:
        nuts = NUTS(model, init_strategy=init_to_median)
        mcmc = MCMC(nuts, num_warmup=500, num_samples=1000, num_chains=4, chain_method=way, progress_bar=False)
        mcmc.run(jax.random.key(0), X, y, float(tilt))
        jax.block_until_ready(mcmc.get_samples())
        times.append(time.perf_counter())
    first, *later = np.diff(times)
    return first + (TILTS - 1) * np.mean(later)


def in_a_new_process(name, way):
    code = f"from own_model_speed import cold_grid; print(cold_grid({name!r}, {way!r}))"
    return float(subprocess.check_output([sys.executable, "-W", "ignore", "-c", code], cwd=Path(__file__).parent))


def grid_rows():
    for name in GRIDS:
        grid = in_a_new_process(name, "grid")
        separate = min(in_a_new_process(name, way) for way in ("sequential", "vectorized"))
        yield {"model": name, "grid, s": grid, "16 runs, s": separate, "share": grid / separate}


if __name__ == "__main__":
    is_quick = quick_mode(__doc__)
    show(gibbs_rows(is_quick))
    if not is_quick:
        show(grid_rows())
