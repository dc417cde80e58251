"""Set a model's stretches from labelled rows that it has not seen: those held out by the fit, or fresh ones."""

import warnings
from dataclasses import replace

import numpy as np

from rqr_jax.calibration.conformal import TooFewRowsError
from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import FitWarning
from rqr_jax.tabular.level import ScoredRows
from rqr_jax.tabular.model import TableModel, group_labels
from rqr_jax.tabular.preparation import TrainingTable


def scores_of(model: TableModel, data: TrainingTable) -> Floats:
    """Shaped (levels, 2, rows)."""
    scores = np.zeros((len(model.levels), 2, len(data.y)))
    for chunk, rows in model.in_chunks(data.table, warns=False) if len(data.y) else ():
        for own, level in zip(scores, model.levels, strict=True):
            own[:, chunk] = level.family(rows, model.support).scores(data.y[chunk], model.settings.tails)
    return scores


def calibrated(model: TableModel, data: TrainingTable, scores: Floats) -> TableModel:
    settings = model.settings
    groups = group_labels(model.encoder, data.table, settings.groups)
    levels = tuple(
        level.calibrated(
            ScoredRows(scores=own, weights=data.weights, clusters=data.clusters, groups=groups),
            coverage,
            settings.tails,
        )
        for level, own, coverage in zip(model.levels, scores, settings.coverages, strict=True)
    )
    return replace(model, levels=levels, row_counts=model.row_counts._replace(calibrating=len(data.y)))


def warn_of_small_groups(model: TableModel, data: TrainingTable) -> None:
    groups = group_labels(model.encoder, data.table, model.settings.groups)
    if groups is None or model.mode == "none":
        return
    earned = set.intersection(*(set(level.by_group) for level in model.levels))
    if small := sorted(set(groups.unique()) - earned):
        message = f"{len(small):,} group(s), such as {small[0]!r}, have too few rows for a calibration of their own"
        warnings.warn(f"{message}. They get the overall one, which guarantees them nothing.", FitWarning, stacklevel=4)


def _recalibrated_alone(model: TableModel, data: TrainingTable) -> TableModel:
    """The fresh rows' stretch holds whatever drift there has been, so only later rows still get an allowance."""
    if (timeline := model.timeline) is not None:
        column = model.encoder.column(timeline.column)
        last = np.nanmax(column.readable(data.table[timeline.column]), initial=timeline.last)
        model = replace(model, timeline=timeline._replace(last=float(last)))
    return calibrated(replace(model, mode="split"), data, scores_of(model, data))


def recalibrated(model: TableModel, data: TrainingTable) -> TableModel:
    """Known subjects and new ones are calibrated apart. If one kind has too few rows, it keeps its stretch."""
    if model.known_subjects is None:
        return _recalibrated_alone(model, data)
    parts = []
    refusals = []
    for (part, rows), kind in zip(model.routes(data.table), ("known", "new"), strict=True):
        try:
            parts.append(_recalibrated_alone(part, data.take(rows)._replace(for_known=kind == "known")))
        except TooFewRowsError as error:
            parts.append(part)
            refusals.append(f"For {kind} values of {model.identifier!r}: {error}")
    if len(refusals) == len(parts):
        raise TooFewRowsError(" ".join(refusals))
    for refusal in refusals:
        warnings.warn(f"{refusal} Those keep their old calibration.", FitWarning, stacklevel=3)
    known, others = parts
    return known.with_others(others)
