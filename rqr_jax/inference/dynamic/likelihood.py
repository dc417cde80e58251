"""The variances under which the Gaussian state-space model is most likely."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from rqr_jax.core.arrays import Floats
from rqr_jax.core.sites import Sites
from rqr_jax.kernels import Paths
from rqr_jax.runtime.compiling import jit_compact_loops
from rqr_jax.statespace.gains import filter_gains
from rqr_jax.statespace.smoother import innovations

# Variances are in the Gaussian fit's squared unit.
_NOISE_RANGE = (1e-4, 1e3)
_FACTOR_RANGE = (1e-14, 1e4)
# The likelihood has a mode for each state that could explain the movement, so the search starts from several points.
_SEARCHES = 3
_DIFFERENCE = 1e-5
_MOST_STEPS = 60


class Variances(NamedTuple):
    noise: float
    state_factors: Floats  # On each state's row of the model's ``W``.
    deviance: float


@jit_compact_loops
def _deviances(model: Paths, weights: Floats, y: Floats, noises: Floats, state_factors: Floats) -> Array:
    def deviance(noise: Array, factors: Array) -> Array:
        system = replace(model.system, scales=factors)
        sites = Sites.observing(y, weights / noise)
        gains = filter_gains(system, sites.precision)
        z = innovations(system, gains, sites)
        precision = jnp.where(weights > 0, sites.precision * gains.g, 1)
        return jnp.sum(z**2 / precision - jnp.log(precision))

    return jax.vmap(deviance)(jnp.asarray(noises), jnp.asarray(state_factors))


def _starts(groups: int) -> Floats:
    """The logs of the noise and the factors: with every group slow, and with each one quick in turn."""
    slow = [[1.0] + [factor] * groups for factor in (1e-3, 1e-6)]
    quick = [[0.2, *(1e-3 + 0.5 * own)] for own in np.eye(groups)]
    return np.log(np.unique(slow + quick, axis=0))


def most_likely(model: Paths, weights: Floats, y: Floats, groups: Floats) -> Variances:
    """The noise variance, and one factor on ``W`` for each of the ``groups`` (groups, states) of states.

    The noise's deviation has a prior that rises linearly from zero. At zero, where the likelihood alone often peaks,
    the interval would have no width and an infinite rate.
    """
    differences = _DIFFERENCE * np.eye(len(groups) + 2, len(groups) + 1, k=-1)

    def objective(logs: Floats) -> tuple[float, Floats]:
        points = logs + differences
        deviances = _deviances(model, weights, y, np.exp(points[:, 0]), np.exp(points[:, 1:] @ groups))
        values = np.nan_to_num(np.asarray(deviances) - points[:, 0], nan=1e30, posinf=1e30)
        return values[0], (values[1:] - values[0]) / _DIFFERENCE

    bounds = np.log([_NOISE_RANGE] + [_FACTOR_RANGE] * len(groups))
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-8, "gtol": 1e-2}
    starts = sorted(_starts(len(groups)), key=lambda logs: objective(logs)[0])[:_SEARCHES]
    fits = [
        scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        for start in starts
    ]
    best = min(fits, key=lambda fit: fit.fun)
    return Variances(noise=float(np.exp(best.x[0])), state_factors=np.exp(best.x[1:] @ groups), deviance=best.fun)
