"""The coordinates in which linear terms get their default prior."""

import numpy as np

from rqr_jax.core.arrays import Floats

# What the linear terms may add up to at a typical row, in multiples of the response's deviation.
LINEAR_SD = 2.5

_RANK_TOLERANCE = 1e-13


def whitening(columns: Floats) -> Floats:
    """A map of the columns (rows, columns) to uncorrelated ones, each near its own, whose mean squares add up to 1.

    A prior that is even in these does not depend on the columns' units, and does not shrink collinear ones. An
    indicator counts by its step and not by its deviation, so that a rare category gets no wider a prior.
    """
    sizes = np.sqrt(np.mean(columns**2, axis=0))
    if not sizes.any():
        return np.zeros((len(sizes), len(sizes)))
    inverse_sizes = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    values, vectors = np.linalg.eigh(columns.T @ columns / len(columns) * np.outer(inverse_sizes, inverse_sizes))
    is_spanned = values > _RANK_TOLERANCE * values.max()
    decorrelation = (vectors[:, is_spanned] / np.sqrt(values[is_spanned])) @ vectors[:, is_spanned].T
    least = columns.min(0)
    greatest = columns.max(0)
    is_indicator = ((columns == least) | (columns == greatest)).all(0) & (least < greatest)
    shares = np.where(is_indicator, np.minimum(2 * sizes / np.maximum(greatest - least, 1e-300), 1), 1.0 * (sizes > 0))
    return np.asarray(inverse_sizes[:, None] * decorrelation * shares / np.linalg.norm(shares))
