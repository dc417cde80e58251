"""Each row's nested intervals, one for each stretch. Predictions and calibration scores both come from here.

A score is the least stretch at which the final interval holds the response. So the conformal proof covers whatever
happens after the stretch: the log scale, the allowances, the trimming and the round-off.
"""

from typing import NamedTuple

import numpy as np

from rqr_jax.calibration.conformal import Calibration, Intervals, Tails, least_covering
from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.support import Support

_OUTWARDS = np.array([[-1.0], [1.0]])


class Family(NamedTuple):
    """The ``allowance`` (2, rows) moves each end outwards, in the response's units, for what the fit cannot know."""

    intervals: Intervals
    features: Features
    allowance: Floats
    support: Support
    is_extrapolated: Mask | bool = False

    def _untrimmed(self, calibration: Calibration) -> Floats:
        return self.features.responses(calibration.apply(self.intervals)) + _OUTWARDS * self.allowance

    def ends(self, calibration: Calibration) -> Floats:
        """Shaped (2, rows)."""
        lower, upper = self._untrimmed(calibration)
        centre = self.features.responses(self.intervals.midpoint)
        trimmed = self.support.trim(lower, upper, centre)
        if np.any(self.is_extrapolated):
            trimmed = np.where(self.is_extrapolated, self.support.firm().trim(lower, upper, centre), trimmed)
        released = [np.minimum(lower, trimmed[0]), np.maximum(upper, trimmed[1])]
        return np.where(calibration.above < self.support.release, trimmed, released)

    def covers(self, y: Floats, calibration: Calibration) -> Mask:
        lower, upper = self.ends(calibration)
        return (lower <= y) & (y <= upper)

    def scores(self, y: Floats, tails: Tails) -> Floats:
        """The least stretch below, and above, that reaches each response. Shaped (2, rows)."""
        if tails != "together":
            below = least_covering(lambda size: self._untrimmed(Calibration(below=size, above=size))[0] <= y, len(y))
            above = least_covering(lambda size: self._untrimmed(Calibration(below=size, above=size))[1] >= y, len(y))
            return np.stack([below, above])

        least = least_covering(lambda size: (size >= 0) & self.covers(y, Calibration(below=size, above=size)), len(y))
        return np.stack([least, least])
