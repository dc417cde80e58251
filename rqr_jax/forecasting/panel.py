"""A fitted forecaster, as plain data: a panel of one or more series."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from rqr_jax.core.checks import FitWarning, check_size
from rqr_jax.data.calendar import shown
from rqr_jax.forecasting.constants import Constants
from rqr_jax.forecasting.design import Steps, state_count
from rqr_jax.forecasting.filter_bank import state_bytes
from rqr_jax.forecasting.fitting import SeriesFit, fit_series
from rqr_jax.forecasting.inputs import Layout, Observed
from rqr_jax.forecasting.problem import series_problems
from rqr_jax.forecasting.search import FILTERS
from rqr_jax.forecasting.series import Advanced, FittedSeries, advance
from rqr_jax.forecasting.settings import ForecastSettings
from rqr_jax.runtime.progress import progress
from rqr_jax.runtime.threads import thread_pool
from rqr_jax.storage.records import storable

_SERIES_AT_ONCE = 128
_VALUES_AT_ONCE = 2**20

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@storable("panel")
@dataclass(frozen=True)
class FittedPanel:
    """Each series that could be fitted, and the reason for each that could not. A lone series has the name ""."""

    settings: ForecastSettings
    constants: Constants
    layout: Layout
    series: dict[str, FittedSeries]
    failures: dict[str, str]

    @classmethod
    def empty(cls, settings: ForecastSettings, layout: Layout) -> Self:
        return cls(settings=settings, constants=Constants(), layout=layout, series={}, failures={})

    @property
    def is_lone(self) -> bool:
        return self.layout.id is None

    def each(
        self, items: dict[str, _Item], work: Callable[[str, _Item], _Result]
    ) -> tuple[dict[str, _Result], dict[str, str]]:
        """The results, and the errors. Among several series, a bad one is reported and stops no other."""
        results = {}
        errors = {}
        for name, item in items.items():
            try:
                results[name] = work(name, item)
            except ValueError as error:
                if self.is_lone:
                    raise
                errors[name] = str(error)
        if errors:
            name, reason = next(iter(errors.items()))
            if not results:
                raise ValueError(f"No series could be used. Series {name!r}: {reason}")
            warnings.warn(f"{len(errors):,} series left out, such as {name!r}: {reason}", FitWarning, stacklevel=3)
        return results, errors

    def fitted(self, observed: dict[str, Observed]) -> Self:
        scales, failures = self.each(
            observed, lambda _, one: series_problems(one.checked(self.layout.target), self.settings)
        )
        if not scales:
            raise ValueError("The table has no rows.")
        horizon = self.settings.horizon
        # A series' size is the same on each of its scales.
        problems = {name: each[0] for name, each in scales.items()}
        states = (state_count(problem.recipe.seasons, problem.recipe.covariates) for problem in problems.values())
        size = sum(state_bytes(FILTERS, count, horizon) for count in states)
        check_size(f"{len(scales):,} series at horizon {horizon}", size, "Fit them in several parts.")

        lengths = {name: len(problem.steps.y) for name, problem in problems.items()}
        names = sorted(lengths, key=lengths.__getitem__)
        at_once = int(np.clip(_VALUES_AT_ONCE // (max(lengths.values()) * horizon), 1, _SERIES_AT_ONCE))
        parts = [names[first : first + at_once] for first in range(0, len(names), at_once)]

        def fit(part: list[str]) -> dict[str, SeriesFit]:
            results = fit_series(self.constants, self.settings, [scales[name] for name in part], self.is_lone)
            return dict(zip(part, results, strict=True))

        fitted: dict[str, SeriesFit] = {}
        # With two threads, one part's Python runs while the other's compiled code does.
        with progress("Fitting series", len(names)) as report, thread_pool(2) as pool:
            for results in (pool.map if len(parts) > 1 else map)(fit, parts):
                fitted |= results
                report(len(fitted))
        series, refused = self.each(
            {name: fitted[name] for name in scales}, lambda _, one: one.checked(self.settings.tilt)
        )
        return replace(self, series=series, failures=failures | refused)

    def steps(self, name: str, observed: Observed) -> Steps:
        if name not in self.series:
            raise ValueError("It is not among the fitted series.")
        return Steps.on(self.series[name].calendar, observed.checked(self.layout.target))

    def advanced(self, news: dict[str, Steps]) -> dict[str, Advanced]:
        results = advance(self.constants, [self.series[name] for name in news], list(news.values()), self.is_lone)
        return dict(zip(news, results, strict=True))

    def future(self, name: str, given: Observed | None) -> Steps:
        """The next steps, with their covariates."""
        horizon = self.settings.horizon
        times = self.series[name].calendar.following(horizon)
        blank = np.full(horizon, np.nan)
        if self.layout.encoder is None:
            return Steps(times=times, y=blank, X=np.zeros((horizon, 0)))
        rows = np.full(horizon, -1)
        if given is not None:
            given = given.checked(self.layout.target)
            if given.times is None:
                rows[: len(given.y)] = np.arange(min(len(given.y), horizon))
            else:
                rows = given.times.get_indexer(times)
        if given is None or (rows < 0).any():
            raise ValueError(
                f"The forecast needs X with the columns {self.layout.encoder.inputs} for the {horizon} times "
                f"{shown(times[0])} to {shown(times[-1])}; {np.sum(rows < 0)} are missing, from "
                f"{shown(times[rows < 0][0])}."
            )
        return Steps(times=times, y=blank, X=given.X[rows])
