"""A series made ready to fit: on its calendar, with its seasons, and on each scale that is worth trying."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.calibration import conformal
from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import check_size
from rqr_jax.data.calendar import Calendar
from rqr_jax.data.scaling import LogScale, ResponseScale, Standardization
from rqr_jax.forecasting.design import SeriesDesign, Steps, state_count
from rqr_jax.forecasting.inputs import Observed
from rqr_jax.forecasting.search import BankRecipe
from rqr_jax.forecasting.seasons import Season, chosen_periods
from rqr_jax.forecasting.settings import ForecastSettings
from rqr_jax.inference.pilot.noise import residual_unit

_LEAST_BURN_IN = 4
_BYTES_PER_FORECAST = 800


class SeriesProblem(NamedTuple):
    """One series on one scale."""

    calendar: Calendar
    steps: Steps
    design: SeriesDesign
    recipe: BankRecipe


def _logs_to_try(y: Floats, settings: ForecastSettings) -> list[LogScale | None]:
    """A log suits values that are never negative, and vary enough for it to matter. None is the plain scale."""
    if settings.log is False:
        return [None]
    if y.min() < 0 or not y.any():
        if settings.log is True:
            raise ValueError(f"log=True needs values that are not negative or all zero; the least is {y.min():g}.")
        return [None]
    log = LogScale(least=0.0, step=float(np.quantile(y[y > 0], 0.02)) / 4)
    if settings.log is True:
        return [log]
    low, median, high = np.quantile(y, [0.05, 0.5, 0.95])
    is_skewed = high > 1.5 * low and high - median > 0.8 * (median - low)
    return [None, log] if is_skewed and isinstance(settings.tilt, str) else [None]


def _typical_change(values: Floats) -> float:
    changes = np.abs(np.diff(values))
    change = np.minimum(changes, np.quantile(changes, 0.99)).mean() or changes.mean() or 1e-3 * abs(values[0])
    return residual_unit(float(change), values) if values.any() else 1.0


def _half_season_change(values: Floats, periods: tuple[float, ...]) -> float:
    lag = int(min(max(periods, default=2), len(values) // 2)) // 2 + 1
    return float(np.std(values[lag:] - values[:-lag]))


def _on_calendar(observed: Observed, step: str) -> tuple[Calendar, Steps]:
    """From the first value on. With dates, blank values count as rows that are not there."""
    is_seen = ~np.isnan(observed.y)
    times = pd.RangeIndex(len(observed.y)) if observed.times is None else observed.times
    calendar = Calendar.ending_before(times[is_seen], step)
    if observed.times is not None:
        return calendar, Steps.on(calendar, observed.take(is_seen))
    # Plain values are one for each step, so even the last blanks keep their places.
    first = int(np.argmax(is_seen))
    calendar = Calendar(last=first - 1, step=1)
    return calendar, Steps.on(calendar, observed.take(slice(first, None)))


def series_problems(observed: Observed, settings: ForecastSettings) -> list[SeriesProblem]:
    """One for each scale that is worth trying."""
    horizon = settings.horizon
    coverage = max(settings.coverages)
    seen = observed.take(~np.isnan(observed.y))
    needed = _LEAST_BURN_IN + horizon - 1 + conformal.fewest_rows(coverage)
    if len(seen.y) < needed:
        raise ValueError(
            f"Too few values: horizon {horizon} at coverage {coverage:g} needs at least {needed}; got {len(seen.y)}."
        )
    calendar, steps = _on_calendar(observed, settings.step)
    what = f"A fit of {len(steps.y):,} steps at horizon {horizon}"
    check_size(what, _BYTES_PER_FORECAST * len(steps.y) * horizon, "Fit the latest part, or use a shorter horizon.")

    periods = chosen_periods(calendar, steps.y) if isinstance(settings.periods, str) else settings.periods
    seasons = tuple(map(Season.of, periods))
    covariates = seen.X.shape[1]
    steps_to_learn = max(state_count(seasons, covariates), *periods[:1], 0) + _LEAST_BURN_IN
    steps_to_spare = min(len(seen.y) // 3, len(seen.y) - needed + _LEAST_BURN_IN)
    burn_in = int(max(_LEAST_BURN_IN, min(steps_to_learn, steps_to_spare)))

    def on_scale(log: LogScale | None) -> SeriesProblem:
        values = seen.y if log is None else log.forward(seen.y)
        unit = _typical_change(values)
        design = SeriesDesign(
            response_scale=ResponseScale(log=log, standardization=Standardization(centre=float(values[0]), scale=unit)),
            covariate_scale=Standardization.of(seen.X),
            seasons=seasons,
        )
        spread = max(_half_season_change(values, periods) / unit, 1.0)
        recipe = BankRecipe(settings=settings, seasons=seasons, covariates=covariates, spread=spread, burn_in=burn_in)
        return SeriesProblem(calendar=calendar, steps=steps, design=design, recipe=recipe)

    return [on_scale(log) for log in _logs_to_try(seen.y, settings)]
