"""The moments of static roots at many rows, from those of their coefficients."""

from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.core.loss import half_width_of, midpoint_of
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.kernels.static.row_blocks import root_variances
from rqr_jax.runtime.chunks import row_chunks

# Where the mean half-width is this many of its deviations from zero, no draw is taken to cross.
_CLEAR_DEVIATIONS = 7


class _Coefficients(NamedTuple):
    """Draws (members, draws, columns), with their mean and covariance."""

    draws: Floats
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, draws: Floats) -> Self:
        mean = draws.mean(1)
        centred = draws - mean[:, None]
        return cls(draws=draws, mean=mean, covariance=centred.mT @ centred / draws.shape[1])

    def variances(self, columns: Floats) -> Floats:
        return np.abs(root_variances(columns, self.covariance))

    def mean_sizes(self, columns: Floats) -> Floats:
        """The mean absolute value at each row. The draws themselves are read only where they may change sign."""
        sizes = np.abs(self.mean @ columns)
        may_cross = sizes**2 < _CLEAR_DEVIATIONS**2 * self.variances(columns)
        for own, draws, rows in zip(sizes, self.draws, map(np.flatnonzero, may_cross), strict=True):
            for chunk in row_chunks(len(rows), 16 * len(draws)):
                own[rows[chunk]] = np.abs(draws @ columns[:, rows[chunk]]).mean(0)
        return sizes


def root_moments(X: Floats, coordinates: Coordinates, positions: Floats) -> RootMoments:
    """Shaped (members, rows), from label-aligned ``positions`` (member, chain, draw, 2, columns)."""
    members = len(positions)
    draws = positions.reshape(members, -1, 2, X.shape[1])
    midpoints = _Coefficients.of(np.asarray(midpoint_of(draws)))
    half_widths = _Coefficients.of(np.asarray(half_width_of(draws)))
    moments = RootMoments(*np.empty((3, members, len(X))))
    for rows in row_chunks(len(X), members * X.shape[1]):
        columns = (X[rows] @ coordinates.basis).T
        moments.midpoint[:, rows] = midpoints.mean @ columns + X[rows] @ coordinates.origin
        moments.variance[:, rows] = midpoints.variances(columns)
        moments.half_width[:, rows] = half_widths.mean_sizes(columns)
    return moments
