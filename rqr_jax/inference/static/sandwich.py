"""The open-faced sandwich (Shaby 2014): give the draws the estimate's sampling covariance.

With ``P`` the covariance of the draws and ``S`` that of the score, the corrected covariance is ``P·S·P``. That is a
large-sample result for draws that are roughly Gaussian, and others are left as they are.
"""

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.core.loss import loss_slopes, product_of
from rqr_jax.inference.diagnostics import Checks, spread_over
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.kernels.static.row_blocks import prior_curvature
from rqr_jax.runtime.chunks import row_chunks

# A row moves the posterior mean by its score averaged over the draws. With many rows, few draws give that average.
_SCORE_DRAWS = 60
_SCORE_ROWS = 200_000
# That average alone gives bands a little too narrow at 500 rows, and adding all the score's spread over the draws
# gives ones too wide. This share was set by simulation, and matters less as the rows grow.
_SPREAD_SHARE = 1 / 3
_MOST_R_HAT = 1.1
_MOST_CROSSING = 0.01
# The pilot's rate is nearer than this to the right one, so a larger stretch comes from draws that are not Gaussian.
_MOST_STRETCH = 3.0


def suits(checks: Checks) -> bool:
    """Whether a member's draws are of one mode, in which the roots keep their order."""
    has_one_mode = not (checks.runaway or checks.r_hat > _MOST_R_HAT)
    return has_one_mode and bool(np.isfinite(checks.width)) and checks.crossing <= _MOST_CROSSING


def _power(matrix: Floats, exponent: float) -> Floats:
    """A power of a symmetric matrix, on the directions that it spans."""
    values, vectors = np.linalg.eigh(matrix)
    spanned = values > 1e-12 * values.max()
    return (vectors[:, spanned] * values[spanned] ** exponent) @ vectors[:, spanned].T


def _score_covariance(draws: Floats, X: Floats, y: Floats, rate: Floats, tilt: Floats, coverage: float) -> Floats:
    mean = np.zeros((2, len(y)))
    products = np.zeros((2, 2, len(y)))
    for position in draws:
        gaps = y - position @ X.T
        scores = loss_slopes(gaps, product_of(gaps) < 0, coverage, tilt, rate)
        mean += scores / len(draws)
        products += scores[:, None] * scores / len(draws)
    products = _SPREAD_SHARE * products + (1 - _SPREAD_SHARE) * mean[:, None] * mean
    return np.block([[(X.T * weights) @ X for weights in pair] for pair in products])


def adjusted(
    draws: Floats, X: Floats, coordinates: Coordinates, y: Floats, rate: Floats, tilt: Floats, coverage: float
) -> Floats:
    """Correct label-aligned draws (chain, draw, 2, columns), keeping their mean."""
    each = draws.reshape(-1, *draws.shape[2:])
    flat = each.reshape(len(each), -1)
    if len(flat) <= flat.shape[1]:
        return draws
    count = int(np.clip(_SCORE_ROWS // len(y), 1, _SCORE_DRAWS))
    some = each[spread_over(len(each), count)]
    score = np.asarray(prior_curvature(coordinates.prior))
    for part in row_chunks(*X.shape):
        score += _score_covariance(some, X[part] @ coordinates.basis, y[part], rate[part], tilt[part], coverage)
    # Taken between the square roots of P, the map does not depend on the basis of the columns.
    covariance = np.cov(flat.T)
    mean = flat.mean(0)
    root = _power(covariance, 0.5)
    whitened_stretch = _power(root @ score @ root, 0.5)
    if np.linalg.norm(whitened_stretch, 2) > _MOST_STRETCH:
        return draws
    stretch = root @ whitened_stretch @ _power(covariance, -0.5)
    return (mean + (flat - mean) @ stretch.T).reshape(draws.shape)
