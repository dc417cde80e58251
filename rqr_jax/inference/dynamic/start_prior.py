"""The default prior of the states at time 0, from a fit of the model with no evolution noise."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.inference.dynamic.model import Components
from rqr_jax.inference.pilot.least_squares import LeastSquares
from rqr_jax.inference.pilot.noise import residual_unit

_SPREAD = 3.0


class StartPrior(NamedTuple):
    m0: Floats
    C0: Floats
    static_sd: float  # Of y about the fit with no evolution noise.


def start_prior(model: Components, y: Floats, observed: Mask, widening: float = 1.0) -> StartPrior:
    """With the user's own ``m0`` and ``C0`` where they are given.

    A default is centred on the noiseless fit, and spreads three of its deviations in level and one for each
    standardized column. A discount turns the prior's variance into evolution noise, and so allows no ``widening``.
    """
    designs = [part.design(len(y)) for part in model.parts]
    fitted = np.concatenate([np.full(len(p.noisy), d is not None) for p, d in zip(model.parts, designs, strict=True)])
    m0 = np.zeros(len(fitted))
    C0 = np.eye(len(fitted))
    residuals = y[observed]
    if fitted.any():
        design = LeastSquares(np.hstack([columns for columns in designs if columns is not None])[observed])
        fit = design.fit(residuals)
        residuals = residuals - design.values(fit.coefficients)
        spreads = np.where(np.arange(fitted.sum()) == design.level, 1, 1 / _SPREAD)
        m0[fitted] = design.to_raw @ fit.coefficients
        C0[np.ix_(fitted, fitted)] = design.raw_covariance(np.diag(spreads**2) + fit.covariance)
    sd = residual_unit(float(np.sqrt(np.mean(residuals**2))), y[observed])
    C0 *= (widening * _SPREAD * sd) ** 2

    ends = np.cumsum([len(part.noisy) for part in model.parts])
    for part, block in zip(model.parts, map(slice, np.r_[0, ends], ends), strict=False):
        if part.m0 is not None:
            C0[block, block] += np.diag((part.m0 - m0[block]) ** 2)
            m0[block] = part.m0
        if part.C0 is not None:
            C0[block] = C0[:, block] = 0
            C0[block, block] = part.C0
    return StartPrior(m0=m0, C0=C0, static_sd=sd)
