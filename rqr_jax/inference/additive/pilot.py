"""The additive location–scale pilot: ``y ~ N(mean, exp(2·log scale))``, where both are sums of penalized blocks."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.inference.additive.design import Design, Designs
from rqr_jax.inference.additive.penalized import PenalizedFit, Spreads
from rqr_jax.inference.pilot.noise import residual_unit, scaled_noise
from rqr_jax.storage.records import storable

_MOST_STEPS = 30
_TOLERANCE = 0.02
_EVEN_TOLERANCE = 0.2
_LEAST_VARIANCE = 1e-10
_MEAN_FREEDOM = 0.5
_SCALE_FREEDOM = 0.1
_FIRST_GROUP_SD = 0.3
# Every residual counts as at least this share of the mean scale, so that rows with no noise get a finite rate.
_LEAST_RESIDUAL = 0.03
_MOST_STANDARDIZED_RESIDUAL = 4.0
# Beyond the fitted rows, the scale may pass their greatest by this factor, and stays above their least.
_MOST_EXTRAPOLATION = 3.0
# A scale gets a ceiling once this many rows pass the noisiest rows' own deviation by this factor.
_ROWS_OVER_CEILING = 10
_OVERSHOOT = 1.5
# Past this multiple of the even fit's squared error, the mean keeps that fit's smoothing.
_MOST_MISFIT = 2.0


@storable("pilot-scale")
class PilotScale(NamedTuple):
    """The noise's scale is ``exp(values + shift)``, within ``bounds``. Its mean over the fitted rows is 1."""

    coefficients: Floats
    shift: float
    bounds: Floats

    def of(self, values: Floats) -> Floats:
        return np.exp(np.clip(values + self.shift, *self.bounds))


def _even_fit(design: Design, y: Floats, observed: Mask) -> tuple[Spreads, float]:
    """The spreads and the log deviation of even noise, which can start orders of magnitude too large."""
    spreads = Spreads.first_guess(design, _FIRST_GROUP_SD)
    log_sd = 0.0
    for _ in range(_MOST_STEPS):
        fit = PenalizedFit(design, y, observed * np.exp(-2 * log_sd), spreads, _MEAN_FREEDOM)
        residuals = (y - design.values(fit.coefficients))[observed]
        spare = max(len(residuals) - fit.freedom.sum(), 0.1 * len(residuals))
        found = float(np.log(max(float(residuals @ residuals / spare), _LEAST_VARIANCE)) / 2)
        if abs(found - log_sd) <= _EVEN_TOLERANCE:
            break
        spreads = fit.spreads
        log_sd = found
    return fit.spreads, found


def _scoring_steps(squares: Floats, logs: Floats, observed: Mask) -> Floats:
    """How far each row would move a normal law's log deviation, given its expected squared residual."""
    least = (_LEAST_RESIDUAL * np.exp(logs[observed]).mean()) ** 2
    standardized = np.maximum(squares + least, _LEAST_VARIANCE) * np.exp(-2 * logs)
    return (np.minimum(standardized, _MOST_STANDARDIZED_RESIDUAL**2) - 1) / 2


def _log_ceiling(squares: Floats, logs: Floats) -> float:
    """The log deviation that the noisiest rows really have, if their fitted ``logs`` overshoot it; else infinity.

    A smooth log scale that climbs out of a quiet region cannot stop in time, and the likelihood hardly minds.
    """
    falling = np.argsort(-logs)
    mean_squares = np.cumsum(squares[falling]) / np.arange(1, len(logs) + 1)
    ceiling = np.log(mean_squares[_ROWS_OVER_CEILING - 1 :].max(initial=_LEAST_VARIANCE)) / 2
    overshooting = np.count_nonzero(logs > ceiling + np.log(_OVERSHOOT))
    return float(ceiling) if overshooting >= _ROWS_OVER_CEILING else np.inf


class AdditivePilot:
    """Rows where ``y`` is NaN are not fitted. The mean is in multiples of ``unit``, less ``level``.

    Attributes:
        centre, scale: of every row. The scale's mean over the fitted rows is 1.
        noise: the law of the residuals over their scale.
    """

    def __init__(self, designs: Designs, y: Floats, coverage: float, has_level: bool) -> None:
        mean_design, scale_design = designs
        observed = ~np.isnan(y)
        self.level = float(y[observed].mean()) if has_level else 0.0
        self.unit = residual_unit(float(np.sqrt(np.mean((y[observed] - self.level) ** 2))), y[observed])
        standardized = np.where(observed, (y - self.level) / self.unit, 0)

        even_spreads, log_sd = _even_fit(mean_design, standardized, observed)
        mean_spreads = even_spreads
        scale_spreads = Spreads.first_guess(scale_design, _FIRST_GROUP_SD)
        logs = np.full(len(y), log_sd)
        values: Floats = np.zeros(len(y))
        ceiling = np.inf
        is_held = False
        for _ in range(_MOST_STEPS):
            precisions = observed * np.exp(-2 * logs)
            mean = PenalizedFit(mean_design, standardized, precisions, mean_spreads, _MEAN_FREEDOM, is_held)
            residuals = standardized - mean_design.values(mean.coefficients)
            # Quiet rows can flatten the whole mean, and leave the scale to pass off its rise elsewhere as noise.
            is_held |= np.mean(residuals[observed] ** 2) > _MOST_MISFIT * np.exp(2 * log_sd)
            mean_spreads = even_spreads if is_held else mean.spreads
            squares = residuals**2 + mean.variances()
            rises = _scoring_steps(squares, logs, observed)
            # Heavy tails make the steps less sure, and so shrink the scale's terms more.
            weight = 1 / max(float(np.mean(rises[observed] ** 2)), 0.5)
            # Rows above the ceiling say nothing of how far above it they are.
            working = np.where(log_sd + values > ceiling, values, logs - log_sd + rises)
            scale = PenalizedFit(scale_design, working, weight * observed, scale_spreads, _SCALE_FREEDOM)
            scale_spreads = scale.spreads
            values = scale_design.values(scale.coefficients)
            new_logs = log_sd + np.clip(values, values[observed].min(), values[observed].max())
            ceiling = _log_ceiling(squares[observed], new_logs[observed])
            new_logs = np.minimum(new_logs, ceiling)
            change = np.abs(new_logs - logs)[observed].max()
            logs = new_logs
            if max(change, mean.change / 2) < _TOLERANCE:
                break

        values = np.minimum(values, ceiling - log_sd)
        self.mean_fit = mean
        self.scale_fit = scale
        shift = -float(np.log(np.exp(values[observed]).mean()))
        fitted_range = np.array([values[observed].min(), values[observed].max()]) + shift
        bounds = fitted_range + np.array([0, np.log(_MOST_EXTRAPOLATION) if np.isinf(ceiling) else 0])
        self.log_scale = PilotScale(coefficients=scale.coefficients, shift=shift, bounds=bounds)
        self.scale = self.log_scale.of(values)
        self.centre = self.level + self.unit * mean_design.values(mean.coefficients)
        parameters = min(mean.freedom.sum(), 0.9 * observed.sum())
        self.noise = scaled_noise(
            y[observed], self.centre[observed], self.scale[observed], _LEAST_RESIDUAL, parameters, coverage
        )
