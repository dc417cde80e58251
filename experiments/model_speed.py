"""The horseshoe, the learned rate and variational Bayes, against NUTS on the same model. Whole calls are timed."""

from functools import partial

import baselines
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value
from timing import quick_mode, show, timed

import rqr_jax as rqr

WARMUP = 300


def linear_model(X, y, rate, tilt):
    roots = numpyro.sample("beta", dist.Normal(0, 50).expand([2, X.shape[1]])) @ X.T
    rqr.factor("rqr", y, *roots, tilt=tilt, rate=rate)
    numpyro.deterministic("ends", jnp.sort(roots[:, :50], axis=0))


def learned_rate_model(X, y):
    rate = numpyro.sample("rate", dist.Gamma(1, 1))
    numpyro.factor("normalizer", len(y) * jnp.log(rate))
    linear_model(X, y, rate, tilt=0.0)


def horseshoe_model(X, y, rate, prior):
    roots = rqr.zoo.horseshoe("b", X, y=y, on="roots", prior=prior)
    rqr.factor("rqr", y, *roots, rate=rate)
    numpyro.deterministic("ends", jnp.sort(roots[:, :50], axis=0))


def run_nuts(model, *arguments, start, warmup, draws, **options):
    """One chain from the values ``start``, in float64."""
    with jax.enable_x64(True):
        kernel = NUTS(model, init_strategy=init_to_value(values=start), **options)
        mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(jax.random.key(0), *arguments)
        return jax.device_get(mcmc.get_samples())


def pairs(X, y):
    """Our options, and NUTS."""
    pilot = rqr.pilot(X, y)
    fixed, start = {"rate": pilot.rate}, {"beta": pilot.coefficients, "rate": 2.0}
    horseshoe = rqr.Horseshoe(slab_sd=5.0, global_scale=0.02)
    ordered = {"b_level": np.array([[-0.15], [0.15]]), "b": np.zeros((2, X.shape[1] - 1))}
    return {
        "horseshoe": (
            fixed | {"prior": horseshoe},
            partial(run_nuts, horseshoe_model, X, y, pilot.rate, horseshoe, start=ordered, target_accept_prob=0.9),
        ),
        "learned rate": (
            {"rate": rqr.LearnedRate(1, 1, 1), "prior": rqr.Ridge(50)},
            partial(run_nuts, learned_rate_model, X, y, start=start, dense_mass=True),
        ),
        "vb": (
            fixed | {"tilt": "shortest", "prior": rqr.Ridge(50), "method": "vb"},
            partial(run_nuts, linear_model, X, y, pilot.rate, pilot.tilt("shortest"), start=start, dense_mass=True),
        ),
    }


def compare(name, rows, columns, draws):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns))])
    y = X[:, :4].sum(1) + rng.gamma(4, size=rows) / 2
    options, nuts = pairs(X, y)[name]
    (_, cold), (post, warm) = (timed(rqr.sample_static, X, y, warmup=WARMUP, draws=draws, **options) for _ in range(2))
    ends = post.endpoints(X[:50])
    ours = baselines.least_ess(ends.lower.values, ends.upper.values)
    samples, elapsed = timed(nuts, warmup=WARMUP, draws=draws)
    # NumPyro compiles with each run, so its warm time leaves out that of a run which does nothing else.
    compiling = timed(nuts, warmup=1, draws=1)[1]
    theirs = samples["ends"][None, ..., :50]
    effective = baselines.least_ess(theirs[:, :, 0], theirs[:, :, 1])
    return {
        "model": name,
        "rows": rows,
        "columns": columns,
        "cold s": cold,
        "warm s": warm,
        "cold ratio": ours / cold / (effective / elapsed),
        "warm ratio": ours / warm / (effective / max(elapsed - compiling, 1e-3)),
        "spread / NUTS": np.mean(ends.to_dataarray().values.std((1, 2)) / theirs.std((0, 1))),
    }


if __name__ == "__main__":
    cases = [("horseshoe", 300, 20), ("horseshoe", 300, 200), ("horseshoe", 5000, 20)]
    cases += [(name, rows, 10) for name in ("learned rate", "vb") for rows in (500, 20_000)]
    is_quick = quick_mode(__doc__)
    show(compare(*case, 50 if is_quick else 1000) for case in ([("learned rate", 200, 4)] if is_quick else cases))
