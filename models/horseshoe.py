"""The horseshoe block, for many columns of which few matter: concrete with every square and product, under NUTS."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import pandas as pd
from numpyro.infer import MCMC, NUTS
from sklearn.preprocessing import PolynomialFeatures, scale

import rqr_jax as rqr

concrete = pd.read_csv(Path(__file__).parents[1] / "examples" / "concrete.csv")
mix = concrete.drop(columns="strength").assign(age=np.log(concrete.age))
X = PolynomialFeatures().fit_transform(scale(mix))
is_held = np.random.default_rng(0).random(len(X)) < 0.6
y = concrete.strength.mask(is_held)
pilot = rqr.pilot(X, y)


def model(tilt):
    roots = rqr.zoo.horseshoe("b", X, y=y)
    rqr.factor("rqr", y, *roots, tilt=tilt, rate=pilot.rate)
    numpyro.deterministic("ends", jax.numpy.sort(roots, axis=0))


mcmc = MCMC(NUTS(model, max_tree_depth=7), num_warmup=400, num_samples=400, jit_model_args=True, progress_bar=False)
held = concrete.strength[is_held]


def fit(tilt):
    mcmc.run(jax.random.key(0), np.array(tilt))
    ends = np.asarray(mcmc.get_samples()["ends"]).mean(0)
    lower, upper = ends[:, is_held]
    print(f"tilt {tilt:5.2f}: coverage {held.between(lower, upper).mean():.3f}, width {np.mean(upper - lower):.1f}")
    return ends


residuals = (y - fit(0.0).mean(0)).dropna()
lower, upper = fit(rqr.population.recovery_tilt(residuals, 0.9, "equal-tailed"))[:, is_held]
_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.vlines((lower + upper) / 2, lower, upper, alpha=0.2)
ax.scatter((lower + upper) / 2, held, 8, np.where(held.between(lower, upper), "0.25", "C3"), linewidths=0, zorder=3)
ax.set(xlabel="midpoint of a held-out row's interval", ylabel="strength")
plt.savefig("horseshoe.png", dpi=90)
