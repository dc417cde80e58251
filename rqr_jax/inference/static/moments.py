"""Summaries of static roots at many rows, from the moments of their coefficients."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import Floats, Mask, NumpyOrJax
from rqr_jax.core.loss import half_width_of, midpoint_of
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.inference.root_draws import ENDS
from rqr_jax.inference.row_summaries import Place, Summaries, band_levels, even_chunks, fill_in_parallel
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.inference.streaming import Draws, Spread, band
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


def linear_values(draws: NumpyOrJax, columns: NumpyOrJax) -> NumpyOrJax:
    """(2, draws, rows) from draws (draws, 2, columns)."""
    flat = draws.swapaxes(0, 1).reshape(-1, len(columns))
    if isinstance(flat, np.ndarray):
        # Rows come first in memory, which is the order in which a sort reads them.
        return (columns.T @ flat.T).T.reshape(2, len(draws), -1)
    return (flat @ columns).reshape(2, len(draws), -1)


class _Centred(NamedTuple):
    """One member's draws (draws, 2, columns) less their mean, and the covariances of each root and of their gap."""

    draws: Array
    mean: Array
    covariances: Array


@jax.jit
def _centred(draws: Array) -> _Centred:
    mean = draws.mean(0)
    centred = draws - mean
    parts = jnp.concat([centred, centred[:, 1:] - centred[:, :1]], axis=1).swapaxes(0, 1)
    return _Centred(draws=centred, mean=mean, covariances=parts.mT @ parts / len(draws))


@jax.jit
def _spread_of_roots(own: _Centred, columns: Array, levels: Array) -> tuple[Spread, Array]:
    mean = own.mean @ columns
    sd, (gap_sd,) = jnp.split(jnp.sqrt(jnp.abs(root_variances(columns, own.covariances))), [2])
    edges = band(Draws(lambda some: jnp.asarray(linear_values(some, columns)), own.draws), 0 * mean, sd, levels)
    return Spread(mean=mean, sd=sd, band=mean + edges), ~(mean[1] - mean[0] > _CLEAR_DEVIATIONS * gap_sd)


def uncrossed_summaries(
    X: Floats, coordinates: Coordinates, positions: Floats, credibility: float
) -> tuple[Summaries, Mask]:
    """The summaries of the roots, in compiled code; and the rows where those may cross, and so are not the ends."""
    levels = jax.device_put(band_levels(credibility).astype(np.float32))
    chunks = even_chunks(len(X))
    centre = X @ coordinates.origin
    columns = {rows.start: jax.device_put((X[rows] @ coordinates.basis).T.astype(np.float32, "C")) for rows in chunks}
    found = Summaries(ENDS, len(positions), len(X))
    may_cross = np.zeros((len(positions), len(X)), bool)

    def summarize(place: Place) -> None:
        member, rows = place
        spread, may_cross[place] = jax.device_get(_spread_of_roots(by_member[member], columns[rows.start], levels))
        found.fill(place, spread, centre[rows])

    with jax.default_matmul_precision("highest"):
        by_member = [_centred(own.reshape(-1, 2, X.shape[1]).astype(np.float32)) for own in positions]
        fill_in_parallel(summarize, len(positions), chunks)
    return found, np.asarray(may_cross.any(0))
