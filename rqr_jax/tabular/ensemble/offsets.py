"""What the ensemble adds to its learners' mean: a trend in time, and an effect for each known subject."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.additive import fit_additive
from rqr_jax.tabular.learners.base import FoldedRows, Prediction
from rqr_jax.tabular.learners.ridge import FoldedRidge
from rqr_jax.tabular.subjects import SubjectMeans, places_among, subject_keys

_BACKFITS = 2
_MOST_TREND_ROWS = 30_000


@storable("time-trend")
class Trend(NamedTuple):
    """A line in one of the learners' inputs. Past the ``last`` fitted time it goes on, and the learners stand still."""

    column: int
    slope: float
    last: float

    @classmethod
    def fit(cls, rows: FoldedRows, is_time: Mask) -> Self:
        column = int(np.argmax(is_time))
        some = rows.take(slice(_MOST_TREND_ROWS))
        coefficients = FoldedRidge(some._replace(X=some.X.astype(float))).fit(some.y).mean(0)
        return cls(column=column, slope=float(coefficients[1 + column]), last=float(rows.X[:, column].max()))

    def __call__(self, X: Floats) -> Floats:
        return self.slope * X[:, self.column].astype(float)

    def held(self, X: Floats) -> Floats:
        return np.where(np.arange(X.shape[1]) == self.column, np.minimum(X, self.last), X)


def first_effects(rows: FoldedRows, keys: Indices) -> Floats:
    """Each row's subject's effect beside an additive model, so that the learners need not take it for noise."""
    effects = np.zeros(len(keys))
    for _ in range(_BACKFITS):
        curves = fit_additive(rows._replace(y=rows.y - effects), curved=np.arange(rows.X.shape[1]))
        subjects = SubjectMeans.of(keys, rows.y - curves.out_of_fold.value)
        effects = (subjects.trust(subjects.counts) * subjects.means)[subjects.places]
    return effects


def _log_spreads(subjects: SubjectMeans, counts: Indices) -> Floats:
    """Of a new row's error, relative to the noise, once so many of its subject's rows are known."""
    return np.log1p(subjects.between / (counts * subjects.between + subjects.within + 1e-9 * subjects.between)) / 2


@storable("subject-effects")
class SubjectEffects(NamedTuple):
    """Each subject's shrunken mean residual, and a hint of how well it is known. The last entry is for any other."""

    column: str
    keys: Indices
    effects: Floats
    hints: Floats

    @classmethod
    def fit(cls, column: pd.Series, residuals: Floats) -> tuple[Self, Prediction]:
        """With each row's effect from its subject's other rows."""
        subjects = SubjectMeans.of(subject_keys(column), residuals)
        counts = np.append(subjects.counts, 0)
        fitted = cls(
            column=str(column.name),
            keys=subjects.keys,
            effects=subjects.trust(counts) * np.append(subjects.means, 0),
            hints=_log_spreads(subjects, counts),
        )
        others = subjects.counts[subjects.places] - 1
        their_means = (subjects.means[subjects.places] * (others + 1) - residuals) / np.maximum(others, 1)
        return fitted, Prediction(
            value=subjects.trust(others) * their_means, hints=_log_spreads(subjects, others)[:, None]
        )

    def __call__(self, table: pd.DataFrame) -> Prediction:
        places = places_among(self.keys, subject_keys(table[self.column]))
        return Prediction(value=self.effects[places], hints=self.hints[places, None])
