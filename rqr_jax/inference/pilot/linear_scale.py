"""The location–scale pilot: ``y ~ N(xᵀb, (xᵀg)²)``, with the slopes of both shrunk as far as the data allow.

The scale is linear, like a half-width. An interval holds its plain coverage only under rates that fall as the square
of a half-width which the roots can express.
"""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.inference.pilot.design import StandardizedDesign
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.inference.pilot.noise import scaled_noise

_MOST_STEPS = 12
_TOLERANCE = 0.03
_PENALTY_UPDATES = 2
# The scale is fitted to about this many rows, or this many for each column.
_MOST_ROWS = 2**14
_ROWS_PER_COLUMN = 100
# Every residual counts as at least this share of the mean scale, so that rows with no noise get a finite rate.
_LEAST_RESIDUAL = 0.1
_MOST_STANDARDIZED_RESIDUAL = 4.0
# No step takes more than this share from a row's scale, which keeps every scale positive.
_MOST_FALL = 0.6
# Whole scoring steps can swing between two scales for ever.
_DAMPING = 0.6
_FIRST_LINE_PENALTY = 1e-3
_FIRST_SCALE_PENALTY = 30.0


class _Ridge(NamedTuple):
    coefficients: Floats
    covariance: Floats
    penalties: Floats


def _ridge(design: StandardizedDesign, precision: Floats, values: Floats, penalties: Floats) -> _Ridge:
    """Weighted ridge regression, after Fellner–Schall updates of one penalty for indicators and one for the rest."""
    gram = design.weighted_gram(precision)
    moments = design.moments(precision * values)
    least_penalty = 1e-12 * np.trace(gram) + 1e-300

    def solved(penalties: Floats) -> _Ridge:
        penalties = np.maximum(penalties, least_penalty)
        covariance = np.linalg.inv(gram + np.diag(penalties))
        covariance = (covariance + covariance.T) / 2
        return _Ridge(coefficients=covariance @ moments, covariance=covariance, penalties=penalties)

    fit = solved(penalties)
    for _ in range(_PENALTY_UPDATES):
        freedom = np.maximum(1 - fit.penalties * fit.covariance.diagonal(), 0)
        penalties = np.zeros(len(gram))
        for group in _slope_groups(design):
            size = fit.coefficients[group] @ fit.coefficients[group]
            penalties[group] = (freedom[group].sum() + 1e-9) / (size + 1e-12)
        # A category that no row has is not scaled by half its range, as the other indicators are.
        fit = solved(np.where(gram.diagonal() == 0, penalties / 4, penalties))
    return fit


def _slope_groups(design: StandardizedDesign) -> list[Indices]:
    is_slope = np.arange(len(design.gram)) != design.level
    return [np.flatnonzero(is_slope & kind) for kind in (design.is_indicator, ~design.is_indicator)]


def _line(design: StandardizedDesign, y: Floats, scale: Floats, penalties: Floats) -> _Ridge:
    """Weighted by 1/scale, at the level under which its covariance is about right.

    Where no line suits the data, weights of 1/scale² would feed on themselves: the line follows ever fewer quiet rows.
    """
    return _ridge(design, scale.sum() / (scale @ scale) / scale, y, penalties)


def _fitted_scale(design: StandardizedDesign, y: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """The scale's coefficients, and the line's penalties. It starts from an even scale of 1."""
    scale = np.ones(len(y))
    coefficients = design.constant()
    scale_penalties = _FIRST_SCALE_PENALTY * (penalties > 0)
    for _ in range(_MOST_STEPS):
        line = _line(design, y, scale, penalties)
        penalties = line.penalties
        squares = (y - design.values(line.coefficients)) ** 2 + design.variances(line.covariance)
        squares += (_LEAST_RESIDUAL * scale.mean()) ** 2
        # A scoring step for a normal law's deviation. Heavy tails make it less sure, and so shrink the slopes more.
        rises = (np.minimum(squares / scale**2, _MOST_STANDARDIZED_RESIDUAL**2) - 1) / 2
        dispersion = np.sqrt(max(np.mean(rises**2), 0.5) / 2)
        fit = _ridge(design, 1 / (dispersion * scale**2), scale * (1 + rises), scale_penalties)
        scale_penalties = fit.penalties
        changes = design.values(fit.coefficients) / scale - 1
        share = _MOST_FALL / max(-changes.min(), _MOST_FALL / _DAMPING)
        coefficients = coefficients + share * (fit.coefficients - coefficients)
        scale = scale * (1 + share * changes)
        if np.abs(changes).max() < _TOLERANCE:
            break
    return coefficients, penalties


class LinearScale:
    """Coefficients are those of the ``design``, in the units of ``y``. With no constant there, the scale is even.

    Attributes:
        even: the pilot that it starts from, whose noise has one scale.
        line, covariance: the mean's coefficients, and how well they are known. They give every row's ``centre``.
        scale_coefficients: they give the ``scale`` of every row of X, whose mean over the fitted rows is 1.
        noise: the law of the residuals over their scale.
    """

    def __init__(self, X: Floats, y: Floats, coverage: float) -> None:
        """Rows where ``y`` is NaN are not fitted."""
        self.even = pilot = Pilot(X, y, coverage)
        self.design = design = pilot.design
        observed = ~np.isnan(y)
        y = y[observed]
        rows, columns = len(y), X.shape[1]
        unit = pilot.noise.sd
        level = pilot.mean_fit.coefficients * (np.arange(columns) == design.level)
        standardized = (y - level.sum()) / unit
        penalties = _FIRST_LINE_PENALTY / max(standardized.var(), 1) * (np.arange(columns) != design.level)

        self.scale_coefficients = design.constant()
        self.scale = np.ones(len(X))
        if design.level is not None:
            most = max(_MOST_ROWS, _ROWS_PER_COLUMN * columns)
            some = np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))
            self.scale_coefficients, penalties = _fitted_scale(design.subset(some), standardized[some], penalties)
            scale = design.values_at(X, self.scale_coefficients)
            # Only a row that the scale was not fitted to can be near zero.
            self.scale = np.maximum(scale, scale[observed][some].min())

        line = _ridge(design, self.scale[observed] ** -2, standardized, penalties)
        self.line = level + unit * line.coefficients
        self.covariance = unit**2 * line.covariance
        mean_scale = self.scale[observed].mean()
        self.scale_coefficients /= mean_scale
        self.scale /= mean_scale
        scale = self.scale[observed]
        parameters = min(np.sum(1 - line.penalties * line.covariance.diagonal()), 0.9 * rows)
        self.centre = design.values_at(X, self.line)
        self.noise = scaled_noise(y, self.centre[observed], scale, _LEAST_RESIDUAL, parameters, coverage)

    def start(self, tilt: Floats) -> Floats:
        """Both roots' coefficients (..., 2, columns) at each standardized tilt."""
        return self.line + self.noise.ends(tilt)[..., None] * self.scale_coefficients
