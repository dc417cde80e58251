"""The whole fit: a model for known subjects and one for new ones, each with its calibration for later rows."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rqr_jax.calibration.conformal import TooFewRowsError
from rqr_jax.core.checks import FitWarning
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.tabular.calibrating import warn_of_small_groups
from rqr_jax.tabular.fitted_rows import FittedRows
from rqr_jax.tabular.fitting import finish, fit_readouts, learned_subjects
from rqr_jax.tabular.model import KnownSubjects, TableModel
from rqr_jax.tabular.preparation import Prepared, TrainingTable, prepare
from rqr_jax.tabular.rehearsal import rehearsed_drifts, timeline_of
from rqr_jax.tabular.settings import TableSettings


def _fitted(prepared: Prepared, data: TrainingTable, settings: TableSettings, rng: np.random.RandomState) -> TableModel:
    readouts = fit_readouts(prepared, settings)
    timeline = timeline_of(prepared, data) if settings.calibrate else None
    if timeline is None or (drifts := rehearsed_drifts(data, settings, timeline, rng)) is None:
        if settings.time and settings.calibrate:
            message = f"There are too few rows, or too few values of {settings.time!r}, to calibrate forward in time."
            warnings.warn(f"{message} Later rows are widened as any extrapolation is.", FitWarning, stacklevel=4)
        return finish(prepared, readouts, data, settings)
    model = finish(prepared, readouts, data, settings, drifts=True)
    levels = tuple(replace(level, drift=drift) for level, drift in zip(model.levels, drifts, strict=True))
    return replace(model, levels=levels, timeline=timeline)


def fit_table(data: TrainingTable, settings: TableSettings, rng: np.random.RandomState) -> TableModel:
    with blas_threads_for(data.table.size * data.table.shape[1]):
        model = _fitted(prepare(data, settings, rng), data, settings, rng)
        if (identifier := data.dependence.identifier) is not None:
            known = data._replace(for_known=True)
            # If too few subjects recur, all are taken as new.
            with suppress(TooFewRowsError):
                prepared = prepare(known, settings, rng)
                subjects = KnownSubjects(keys=learned_subjects(prepared, identifier), others=model)
                model = replace(_fitted(prepared, known, settings, rng), known_subjects=subjects)
        warn_of_small_groups(model, data)
        return replace(model, fitted_rows=FittedRows.of(model.encoder, data.table, data.y))
