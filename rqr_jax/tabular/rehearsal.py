"""Calibrate forward in time: fit to earlier rows, and see how much more room the later ones need."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rqr_jax.calibration.conformal import Shares, least_covering
from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import FitWarning
from rqr_jax.tabular.dependence import times_of
from rqr_jax.tabular.fitting import finish, fit_readouts, served_rows
from rqr_jax.tabular.ignorance.timeline import Timeline
from rqr_jax.tabular.level import Level, ReadRows
from rqr_jax.tabular.model import TableModel
from rqr_jax.tabular.preparation import Prepared, TrainingTable, prepare
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.support import Support

# The shares of the rows that each rehearsal is fitted to.
_ORIGINS = (0.5, 0.65, 0.8)
_MOST_ROWS = 10_000
_SLOW_FEATURES = ("auto", "network")


def _needed_drifts(model: TableModel, level: Level, rows: ReadRows, later: TrainingTable) -> Floats:
    groups = None if model.settings.groups is None else later.table[model.settings.groups]
    calibration = level.row_calibration(groups)
    # Where later responses have left the earlier ones' bounds or lattice, the whole fit will not have those either.
    support = model.support if model.support.holds(later.y).all() else Support()

    unit = float(np.std(later.y) + np.abs(later.y).mean())

    def covers(drifts: Floats) -> Mask:
        family = replace(level, drift=unit * np.maximum(drifts, 0)).family(rows, support)
        return family.covers(later.y, calibration)

    return unit * least_covering(covers, len(later.y)).clip(0)


def _rehearsed(data: TrainingTable, settings: TableSettings, timeline: Timeline, rng: np.random.RandomState) -> Floats:
    """The drift (levels, rows) that each row after the timeline's last time needs."""
    times = times_of(data.table[timeline.column])
    earlier = data.take(rng.permutation(np.flatnonzero(times <= timeline.last))[:_MOST_ROWS])
    later = data.take(rng.permutation(np.flatnonzero(times > timeline.last))[:_MOST_ROWS])
    prepared = prepare(earlier, settings, rng)
    later = later.take(served_rows(prepared, later))
    model = finish(prepared, fit_readouts(prepared, settings, may_sample=False), earlier, settings, drifts=True)
    model = replace(model, timeline=timeline._replace(place=model.encoder.names.index(timeline.column)))
    needed = [
        [_needed_drifts(model, level, rows, later.take(chunk)) for level in model.levels]
        for chunk, rows in model.in_chunks(later.table)
    ]
    return np.hstack(needed)


def timeline_of(prepared: Prepared, data: TrainingTable) -> Timeline | None:
    """None if the rows have no time, or only one."""
    if data.dependence.time is None or prepared.time_place is None:
        return None
    times = times_of(data.table[data.dependence.time])
    first = float(np.nanmin(times, initial=np.inf))
    last = float(np.nanmax(times, initial=-np.inf))
    timeline = Timeline(
        column=data.dependence.time, place=prepared.time_place, first=first, last=last, span=last - first
    )
    return timeline if first < last else None


def rehearsed_drifts(
    data: TrainingTable, settings: TableSettings, timeline: Timeline, rng: np.random.RandomState
) -> list[float] | None:
    """The `Level.drift` of each level, or None if the rows are too few. Each origin is only one draw of the drift."""
    times = times_of(data.table[timeline.column])
    origins = np.minimum(np.nanquantile(times, _ORIGINS, method="lower"), times[times < timeline.last].max())
    features = "trees" if settings.features in _SLOW_FEATURES else settings.features
    quick = replace(settings, features=features, calibrate="split")
    needed: list[Floats] = [np.zeros((len(settings.coverages), 0))]
    for origin in np.unique(origins):
        # The earlier rows alone may be too few, or may not admit the tilt.
        with suppress(ValueError), warnings.catch_warnings(action="ignore", category=FitWarning):
            needed.append(_rehearsed(data, quick, timeline._replace(last=float(origin)), rng))
    pooled = np.hstack(needed)
    shares = Shares.of(np.ones(pooled.shape[1]))
    drifts = [shares.rank_statistic(own, coverage) for own, coverage in zip(pooled, settings.coverages, strict=True)]
    return drifts if np.isfinite(drifts).all() else None
