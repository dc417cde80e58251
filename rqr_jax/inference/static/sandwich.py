"""The open-faced sandwich (Shaby 2014): give the draws the estimate's sampling covariance.

With ``P`` the covariance of the draws and ``S`` that of the score, the corrected covariance is ``P·S·P``. That is a
large-sample result for draws that are roughly Gaussian, and others are left as they are.
"""

import numpy as np

from rqr_jax.core.arrays import Floats, NumpyOrJax
from rqr_jax.core.loss import loss_slopes, product_of
from rqr_jax.core.target import Target
from rqr_jax.inference.diagnostics import SLIGHT_CROSSING, Checks, spread_over
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.inference.targets import Targets
from rqr_jax.kernels.static.row_blocks import RowBlock, RowBlocks, joined, prior_curvature, unblocked
from rqr_jax.runtime.loops import eager_or_compiled, scan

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


def misses_per_column(targets: Targets, columns: int) -> float:
    return (1 - targets.coverage) * np.count_nonzero(targets.weights) / columns


def suits(checks: Checks, misses: float) -> bool:
    """Whether a member's draws are of one mode, in which the roots keep their order, and rest on enough ``misses``."""
    has_one_mode = not (checks.runaway or checks.r_hat > _MOST_R_HAT) and bool(np.isfinite(checks.width))
    return has_one_mode and checks.crossing <= SLIGHT_CROSSING and misses >= _FEWEST_MISSES_PER_COLUMN


def _power(matrix: Floats, exponent: float) -> Floats:
    """A power of a symmetric matrix, on the directions that it spans."""
    values, vectors = np.linalg.eigh(matrix)
    spanned = values > 1e-12 * values.max()
    return (vectors[:, spanned] * values[spanned] ** exponent) @ vectors[:, spanned].T


def scored_draws(draws: Floats, rows: int) -> Floats:
    """Of one member's draws (chain, draw, 2, columns), the few over which each row's score is averaged."""
    each = draws.reshape(-1, *draws.shape[2:])
    return each[spread_over(len(each), int(np.clip(_SCORE_ROWS // rows, 1, _SCORE_DRAWS)))]


@eager_or_compiled
def score_covariance(rows: RowBlocks, target: Target, draws: NumpyOrJax, misses: float) -> NumpyOrJax:
    """For one member's ``target``, at its `scored_draws`."""
    xp = draws.__array_namespace__()

    def mean_scores(_: None, block: RowBlock) -> tuple[None, NumpyOrJax]:
        """Over the square root of each row's rate, so that all rows are of one size."""
        gaps = block.y - draws @ block.columns.astype(draws.dtype)
        return None, loss_slopes(gaps, product_of(gaps) < 0, target.coverage, block.tilt).mean(0) * xp.sqrt(block.rate)

    def add_block(so_far: NumpyOrJax, item: tuple[NumpyOrJax, NumpyOrJax]) -> tuple[NumpyOrJax, None]:
        columns, weights = item
        return so_far + (weights[:, None] * columns) @ columns.T, None

    _, by_block = scan(mean_scores, None, rows.each(target))
    scores = unblocked(by_block)
    squares = scores * scores
    effective_counts = squares.sum(1) ** 2 / ((squares * squares).sum(1) + 1e-30)
    scores = scores * xp.sqrt(1 + _SMALL_SAMPLE / xp.maximum(effective_counts, 1))[:, None]
    products = xp.stack([scores[0] ** 2, scores[1] ** 2, product_of(scores)])
    trust = misses / (misses + _MISSES_TO_TRUST)
    pooled = products.sum(1, keepdims=True) / xp.count_nonzero(target.rate)
    weights = target.rate * (trust * products + (1 - trust) * pooled)
    blocks, _ = scan(add_block, xp.zeros((), draws.dtype), (rows.columns, rows.blocked(weights)))
    return joined(blocks[:2], blocks[2])


def _with_prior_from_data(score: Floats, prior: Floats) -> Floats:
    """The sampling covariance, from the score's and the prior's precision, where the draws' covariance is 1."""
    shares, directions = np.linalg.eigh(prior)
    shares = np.clip(shares, 0, 1)
    gain = (directions / (1 - _REPEATED_ERROR * shares)) @ directions.T
    # The last term keeps the prior's spread in the directions of which the rows say nothing.
    values, vectors = np.linalg.eigh(gain @ score @ gain + (directions * shares**3) @ directions.T)
    return (vectors * np.minimum(values, _MOST_GAINED_STRETCH**2)) @ vectors.T


def adjusted(draws: Floats, score: Floats, coordinates: Coordinates, has_default_prior: bool) -> Floats:
    """Correct label-aligned draws (chain, draw, 2, columns), keeping their mean, by their `score_covariance`."""
    flat = draws.reshape(-1, 2 * draws.shape[-1])
    if len(flat) <= flat.shape[1]:
        return draws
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
