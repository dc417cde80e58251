"""Calibrate forward in time: fit to earlier rows, and see how much more room the later ones need."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rqr_jax.calibration.conformal import Shares, least_covering
from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import FitWarning
from rqr_jax.tabular.dependence import times_of
from rqr_jax.tabular.fitting import finish, fit_readouts, served_rows
from rqr_jax.tabular.ignorance.timeline import Timeline
from rqr_jax.tabular.level import Level, ReadRows
from rqr_jax.tabular.model import TableModel
from rqr_jax.tabular.preparation import TrainingTable, prepare
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.support import Support

# The shares of the rows that each rehearsal is fitted to.
_ORIGINS = (0.5, 0.65, 0.8)
_MOST_ROWS = 10_000
_QUICKER = {"auto": "trees", "network": "trees"}


class Drift(NamedTuple):
    """The `Level.drift` of each level, for horizons that are measured in ``span``."""

    by_level: list[float]
    last: float
    span: float


def _needed_drifts(model: TableModel, level: Level, rows: ReadRows, later: TrainingTable) -> Floats:
    groups = None if model.settings.groups is None else later.table[model.settings.groups]
    calibration = level.row_calibration(groups)
    # Where later responses have left the earlier ones' bounds or lattice, the whole fit will not have those either.
    support = model.support if model.support.holds(later.y).all() else Support()

    def covers(drifts: Floats) -> Mask:
        lower, upper = replace(level, drift=np.maximum(drifts, 0)).family(rows, support).ends(calibration)
        return (lower <= later.y) & (later.y <= upper)

    return least_covering(covers, len(later.y)).clip(0)


def _rehearsed(
    data: TrainingTable, settings: TableSettings, times: Floats, origin: float, rng: np.random.RandomState
) -> Floats:
    """The drift (levels, later rows) that each row after the ``origin`` needs."""
    assert data.dependence.time is not None
    earlier = data.take(rng.permutation(np.flatnonzero(times <= origin))[:_MOST_ROWS])
    later = data.take(rng.permutation(np.flatnonzero(times > origin))[:_MOST_ROWS])
    prepared = prepare(earlier, settings, rng)
    later = later.take(served_rows(prepared, later))
    model = finish(prepared, fit_readouts(prepared, settings, may_sample=False), earlier, settings, drifts=True)
    place = model.encoder.names.index(data.dependence.time)
    timeline = Timeline(column=data.dependence.time, place=place, last=origin, span=np.nanmax(times) - np.nanmin(times))
    model = replace(model, timeline=timeline)
    needed = [
        [_needed_drifts(model, level, rows, later.take(chunk)) for level in model.levels]
        for chunk, rows in model.in_chunks(later.table)
    ]
    return np.hstack(needed)


def rehearsed_drift(data: TrainingTable, settings: TableSettings, rng: np.random.RandomState) -> Drift | None:
    """None if there is no time, or too little of it. Several origins are pooled, since each is one draw of the drift."""
    if data.dependence.time is None or not settings.calibrate:
        return None
    times = times_of(data.table[data.dependence.time])
    last = float(np.nanmax(times))
    earlier = times[times < last]
    if not len(earlier):
        return None
    features = (
        _QUICKER.get(settings.features, settings.features) if isinstance(settings.features, str) else settings.features
    )
    quick = replace(settings, features=features, calibrate="split")
    needed = [np.zeros((len(settings.coverages), 0))]
    for origin in np.unique(np.minimum(np.nanquantile(times, _ORIGINS, method="lower"), earlier.max())):
        # The earlier rows alone may be too few, or may not admit the tilt.
        with suppress(ValueError), warnings.catch_warnings(action="ignore", category=FitWarning):
            needed.append(_rehearsed(data, quick, times, float(origin), rng))
    pooled = np.hstack(needed)
    shares = Shares.of(np.ones(pooled.shape[1]))
    by_level = [shares.rank_statistic(own, coverage) for own, coverage in zip(pooled, settings.coverages, strict=True)]
    return (
        Drift(by_level=by_level, last=last, span=last - float(earlier.min())) if np.isfinite(by_level).all() else None
    )
