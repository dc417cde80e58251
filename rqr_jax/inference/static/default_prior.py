"""The default prior of static roots, on their midpoint and half-width, from the location–scale pilot."""

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.pilot.design import StandardizedDesign
from rqr_jax.inference.pilot.linear_scale import LinearScale
from rqr_jax.inference.static.priors import FactoredLaw, StandardizedPrior

# How far the midpoint and the half-width may stray from the pilot's at a row, as a share of its half-width there.
_RELATIVE_SD = 0.25
# A direction counts as unspanned if it carries less than this share of one row's information.
_UNSPANNED = 0.01


def _relative_precision(design: StandardizedDesign, half_width: Floats) -> Floats:
    """The precision under which a line's deviation is about ``half_width`` at every row.

    Half of the weight goes to the rows by their leverage. Weighted evenly, a rare category could turn its roots over.
    """
    even_precision = half_width.mean() ** -2
    least = _UNSPANNED * even_precision
    inverse = np.linalg.inv(design.weighted_gram(half_width**-2) + least * np.eye(len(design.gram)))
    leverages = design.variances(inverse) / half_width**2
    # Close to the projection on the directions that the rows do not span, such as a category that none of them has.
    unspanned = least * (inverse + inverse.T) / 2
    # A new row can lie along all of them at once.
    unspanned *= max(np.trace(unspanned), 1)
    return design.weighted_gram((leverages + leverages.mean()) / (2 * half_width**2)) + even_precision * unspanned


def default_prior(pilot: LinearScale, observed_scale: Floats, stiffness: float) -> StandardizedPrior:
    """A ``stiffness`` of 1 holds the half-width to the pilot's about as firmly as all the rows hold it."""
    window = pilot.noise.typical_window()
    precision = _relative_precision(pilot.design, window.half_width * observed_scale)
    firmness = _RELATIVE_SD**-2 + stiffness * len(observed_scale) / len(precision)
    half_width = window.half_width * pilot.scale_coefficients
    # A tilt moves the midpoint in proportion to the scale, so that direction is left freer.
    covariance = pilot.covariance + np.outer(half_width, half_width) + _RELATIVE_SD**2 * np.linalg.inv(precision)
    return StandardizedPrior(
        location=FactoredLaw(
            mean=pilot.line + window.midpoint * pilot.scale_coefficients,
            factor=np.linalg.inv(np.linalg.cholesky(covariance)),
        ),
        half_width=FactoredLaw(mean=half_width, factor=np.linalg.cholesky(firmness * precision).T),
    )
