"""A fitted table model, as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.calibration.conformal import nested
from rqr_jax.core.arrays import Floats, Indices, RowSelection
from rqr_jax.data.columns import CategoryColumn, labels
from rqr_jax.data.encoding import Encoded, Encoder
from rqr_jax.runtime.chunks import row_chunks
from rqr_jax.storage.records import storable
from rqr_jax.tabular.ensemble.model import Ensemble
from rqr_jax.tabular.features import Features, LinearFeatures
from rqr_jax.tabular.fitted_rows import FittedRows
from rqr_jax.tabular.ignorance.extrapolation import Extrapolation
from rqr_jax.tabular.ignorance.timeline import Timeline
from rqr_jax.tabular.learners.own import Given, Own
from rqr_jax.tabular.level import Level, ReadRows
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.subjects import places_among, subject_keys
from rqr_jax.tabular.support import Support


def as_given(encoder: Encoder, table: pd.DataFrame, encoded: Encoded) -> Given:
    return Given(table=table, has_names=encoder.named, X=encoded.X, names=encoder.names)


def group_labels(encoder: Encoder, table: pd.DataFrame, name: str | None) -> pd.Categorical | None:
    """Matched to the encoder's own levels, where it has some."""
    if name is None:
        return None
    column = encoder.column(name)
    return column.readable(table[name]) if isinstance(column, CategoryColumn) else labels(table[name])


@storable("row-counts")
class RowCounts(NamedTuple):
    fitted: int
    calibrating: int
    wild: int
    missing: int


@storable("known-subjects")
class KnownSubjects(NamedTuple):
    """The sorted keys of the subjects that a model has learned, and the model for all ``others``."""

    keys: Indices
    others: "TableModel"


@storable("table-model")
@dataclass(frozen=True)
class TableModel:
    """Everything that a fit produced, and the settings that it was made with.

    With an ``identifier`` it is calibrated for new subjects, unless it has ``known_subjects``.
    """

    settings: TableSettings
    target: str | None  # The response's name.
    encoder: Encoder
    features: LinearFeatures | Ensemble
    mean_coefficients: Floats | None  # For linear features.
    levels: tuple[Level, ...]
    support: Support
    extrapolation: Extrapolation | None
    timeline: Timeline | None
    identifier: str | None
    known_subjects: KnownSubjects | None
    mode: str  # Of the calibration.
    row_counts: RowCounts
    fitted_rows: FittedRows | None

    def read(self, encoded: Encoded, features: Features) -> ReadRows:
        X = encoded.X
        return ReadRows(
            features=features,
            unknown=encoded.unknown,
            beyond=np.zeros((2, len(X))) if self.extrapolation is None else self.extrapolation.allowance(X),
            horizons=np.zeros(len(X)) if self.timeline is None else self.timeline.horizons(X),
        )

    def in_chunks(self, table: pd.DataFrame, warns: bool = True) -> Iterator[tuple[slice, ReadRows]]:
        chunks = row_chunks(len(table), self.encoder.width + 50)
        for chunk in chunks:
            part = table if len(chunks) == 1 else table.iloc[chunk]
            encoded = self.encoder.encode(part)
            rows = self.read(encoded, self.features(as_given(self.encoder, part, encoded)))
            if warns and self.extrapolation is not None and rows.beyond.any():
                self.extrapolation.warn(encoded.X, self.encoder.names)
            yield chunk, rows

    def routes(self, table: pd.DataFrame) -> list[tuple["TableModel", RowSelection]]:
        """The rows that each model predicts: this one first, and then any for new subjects."""
        if self.known_subjects is None:
            return [(self, slice(None))]
        is_known = places_among(self.known_subjects.keys, subject_keys(table[self.identifier])) >= 0
        return [(self, np.flatnonzero(is_known)), (self.known_subjects.others, np.flatnonzero(~is_known))]

    def _routed(self, table: pd.DataFrame) -> Iterator[tuple["TableModel", Indices, ReadRows]]:
        for model, selection in self.routes(table):
            numbers = np.arange(len(table))[selection]
            if len(numbers):
                for chunk, rows in model.in_chunks(table if len(numbers) == len(table) else table.iloc[numbers]):
                    yield model, numbers[chunk], rows

    def intervals(self, table: pd.DataFrame) -> Floats:
        """Shaped (rows, levels, 2)."""
        ends = np.zeros((len(self.levels), 2, len(table)))
        for model, numbers, rows in self._routed(table):
            groups = None if self.settings.groups is None else table[self.settings.groups].iloc[numbers]
            for own, level in zip(ends, model.levels, strict=True):
                own[:, numbers] = level.family(rows, model.support).ends(level.row_calibration(groups))
        return nested(ends, self.settings.coverages).transpose(2, 0, 1)

    def means(self, table: pd.DataFrame) -> Floats:
        means = np.zeros(len(table))
        for model, numbers, rows in self._routed(table):
            means[numbers] = model._mean(rows.features)
        return means

    def _mean(self, features: Features) -> Floats:
        if isinstance(self.features, Ensemble):
            return self.features.mean(features)
        assert self.mean_coefficients is not None
        return features.X @ self.mean_coefficients

    def with_others(self, others: "TableModel") -> Self:
        assert self.known_subjects is not None
        return replace(self, known_subjects=self.known_subjects._replace(others=others))

    def with_own(self, own: Own, setting: object) -> Self:
        """With this in place of the user's frozen model."""
        features = self.features
        if isinstance(features, Ensemble):
            features = replace(features, folds=tuple(replace(fold, own=own) for fold in features.folds))
        elif features.transformer is not None:
            features = LinearFeatures(transformer=own)
        model = replace(self, features=features, settings=replace(self.settings, features=setting))
        known = self.known_subjects
        return model if known is None else model.with_others(known.others.with_own(own, setting))

    def without_rows(self, keeps_posteriors: bool = True) -> Self:
        """The same model with none of the fitted rows, so that a saved file reveals none."""
        levels = tuple(replace(level, readout=level.readout.without_rows(keeps_posteriors)) for level in self.levels)
        model = replace(self, levels=levels)
        known = self.known_subjects
        return model if known is None else model.with_others(known.others.without_rows(keeps_posteriors=False))
