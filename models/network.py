"""Blocks in your own NumPyro model, under NUTS: a small network for the midpoint, and a line for the width."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import pandas as pd
from numpyro.infer import MCMC, NUTS

import rqr_jax as rqr

bikes = pd.read_csv(Path(__file__).parents[1] / "examples" / "bikes.csv")
X = bikes[["temp", "hum"]].assign(day=bikes.index)
is_held = np.random.default_rng(0).random(len(X)) < 0.4
y = bikes.rentals.mask(is_held)
pilot = rqr.pilot(X.assign(squared=X.temp**2, one=1), y)


def model(tilt):
    roots = rqr.zoo.network("net", X, y=y, hidden=4, on="midpoint")
    roots += rqr.zoo.linear("line", X, y=y, on="width", level=False)
    rqr.factor("rqr", y, *roots, tilt=tilt, rate=pilot.rate)
    numpyro.deterministic("ends", jax.numpy.sort(roots, axis=0))


mcmc = MCMC(NUTS(model, max_tree_depth=7), num_warmup=400, num_samples=400, jit_model_args=True, progress_bar=False)
held = bikes.rentals[is_held]


def fit(tilt):
    mcmc.run(jax.random.key(0), np.array(tilt))
    ends = np.asarray(mcmc.get_samples()["ends"]).mean(0)
    lower, upper = ends[:, is_held]
    print(f"tilt {tilt:4.0f}: coverage {held.between(lower, upper).mean():.3f}, width {np.mean(upper - lower):.0f}")
    return ends


residuals = (y - fit(0.0).mean(0)).dropna()
lower, upper = fit(rqr.population.recovery_tilt(residuals, 0.9, "equal-tailed"))[:, is_held]
_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.vlines(held.index, lower, upper, alpha=0.3)
ax.scatter(held.index, held, 8, np.where(held.between(lower, upper), "0.25", "C3"), linewidths=0, zorder=3)
ax.set(xlabel="held-out day", ylabel="rentals")
plt.savefig("network.png", dpi=90)
