"""The open-faced sandwich (Shaby 2014): give the draws the estimate's sampling covariance.

With ``P`` the covariance of the draws and ``S`` that of the score, the corrected covariance is ``P·S·P``. That is a
large-sample result for draws that are roughly Gaussian, and others are left as they are.
"""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.core.loss import loss_slopes, product_of
from rqr_jax.inference.diagnostics import SLIGHT_CROSSING, Checks, spread_over
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.kernels.static.row_blocks import joined, prior_curvature
from rqr_jax.runtime.chunks import row_chunks

_MOST_R_HAT = 1.1
# The pilot's rate is nearer than this to the right one, so a larger stretch comes from draws that are not Gaussian.
_MOST_STRETCH = 4.0
# With fewer responses than this outside the interval for each column, the score's covariance is a guess.
_FEWEST_MISSES_PER_COLUMN = 3.0
# A row moves the posterior mean by its score averaged over the draws. With many rows, few draws give that average.
_SCORE_DRAWS = 60
_SCORE_ROWS = 200_000

# These four were set by simulation at 100 and 500 rows, and matter less as the rows grow.
# With this many misses for each column, the rows' own scores count as much as their mean square over all rows.
_MISSES_TO_TRUST = 5.0
# A variance that rests on k scores is raised by this over k, as Student's t would widen a band.
_SMALL_SAMPLE = 1.3
# The share of the estimate's own error that the default prior's centre repeats, since it comes from the same rows.
_REPEATED_ERROR = 0.95
# Where that prior outweighs the rows, the pilot is far steadier than the loss alone would be.
_MOST_GAINED_STRETCH = 2.5


class Rows(NamedTuple):
    """One member's rows. ``y`` is less the coordinates' origin, and is 0 where the rate is."""

    X: Floats
    y: Floats
    rate: Floats
    tilt: Floats
    coverage: float

    @property
    def misses_per_column(self) -> float:
        return (1 - self.coverage) * np.count_nonzero(self.rate) / self.X.shape[1]


def suits(checks: Checks, rows: Rows) -> bool:
    """Whether a member's draws are of one mode, in which the roots keep their order, and rest on enough rows."""
    has_one_mode = not (checks.runaway or checks.r_hat > _MOST_R_HAT) and bool(np.isfinite(checks.width))
    return has_one_mode and checks.crossing <= SLIGHT_CROSSING and rows.misses_per_column >= _FEWEST_MISSES_PER_COLUMN


def _power(matrix: Floats, exponent: float) -> Floats:
    """A power of a symmetric matrix, on the directions that it spans."""
    values, vectors = np.linalg.eigh(matrix)
    spanned = values > 1e-12 * values.max()
    return (vectors[:, spanned] * values[spanned] ** exponent) @ vectors[:, spanned].T


def _mean_scores(draws: Floats, basis: Floats, rows: Rows) -> Floats:
    """Each row's score by each root (2, rows), over the square root of its rate, so that all rows are of one size."""
    scores = np.zeros((2, len(rows.y)))
    for part in row_chunks(*rows.X.shape):
        columns = (rows.X[part] @ basis).T
        for position in draws:
            gaps = rows.y[part] - position @ columns
            scores[:, part] += loss_slopes(gaps, product_of(gaps) < 0, rows.coverage, rows.tilt[part])
    return scores * np.sqrt(rows.rate) / len(draws)


def _score_covariance(draws: Floats, basis: Floats, rows: Rows) -> Floats:
    scores = _mean_scores(draws, basis, rows)
    effective_counts = np.sum(scores**2, axis=1) ** 2 / (np.sum(scores**4, axis=1) + 1e-300)
    scores *= np.sqrt(1 + _SMALL_SAMPLE / np.maximum(effective_counts, 1))[:, None]
    products = np.stack([scores[0] ** 2, scores[1] ** 2, product_of(scores)])
    trust = rows.misses_per_column / (rows.misses_per_column + _MISSES_TO_TRUST)
    pooled = products.sum(1, keepdims=True) / np.count_nonzero(rows.rate)
    weights = rows.rate * (trust * products + (1 - trust) * pooled)
    blocks = np.zeros((3, *basis.shape))
    for part in row_chunks(*rows.X.shape):
        columns = rows.X[part] @ basis
        blocks += [(columns.T * own[part]) @ columns for own in weights]
    return np.asarray(joined(blocks[:2], blocks[2]))


def _with_prior_from_data(score: Floats, prior: Floats) -> Floats:
    """The sampling covariance, from the score's and the prior's precision, where the draws' covariance is 1."""
    shares, directions = np.linalg.eigh(prior)
    shares = np.clip(shares, 0, 1)
    gain = (directions / (1 - _REPEATED_ERROR * shares)) @ directions.T
    # The last term keeps the prior's spread in the directions of which the rows say nothing.
    values, vectors = np.linalg.eigh(gain @ score @ gain + (directions * shares**3) @ directions.T)
    return (vectors * np.minimum(values, _MOST_GAINED_STRETCH**2)) @ vectors.T


def adjusted(draws: Floats, coordinates: Coordinates, rows: Rows, has_default_prior: bool) -> Floats:
    """Correct label-aligned draws (chain, draw, 2, columns), keeping their mean."""
    each = draws.reshape(-1, *draws.shape[2:])
    flat = each.reshape(len(each), -1)
    if len(flat) <= flat.shape[1]:
        return draws
    count = int(np.clip(_SCORE_ROWS // len(rows.y), 1, _SCORE_DRAWS))
    score = _score_covariance(each[spread_over(len(each), count)], coordinates.basis, rows)
    # Taken between the square roots of P, the map does not depend on the basis of the columns.
    covariance = np.cov(flat.T)
    root = _power(covariance, 0.5)
    prior = root @ np.asarray(prior_curvature(coordinates.prior)) @ root
    score = root @ score @ root
    if np.linalg.norm(score + prior, 2) > _MOST_STRETCH**2:
        return draws
    stretch = _power(_with_prior_from_data(score, prior) if has_default_prior else score + prior, 0.5)
    mean = flat.mean(0)
    return (mean + (flat - mean) @ (root @ stretch @ _power(covariance, -0.5)).T).reshape(draws.shape)
