"""Responses so far from the rest that they are likely to be mistakes."""

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.inference.pilot.winsorizing import beyond_a_gap


def wild_rows(X: Floats, y: Floats, coverage: float) -> Mask:
    """At most 1% of the rows, or one.

    The loss is quadratic in a response, so one slipped decimal point would otherwise set the whole interval.
    """
    residuals = y - X @ Pilot(X, y, coverage).prior_mean
    return beyond_a_gap(residuals, most=max(len(y) // 100, 1), least_gap=1e-9 * float(np.ptp(y)))
