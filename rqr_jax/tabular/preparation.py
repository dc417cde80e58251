"""The first half of a fit, which all coverages share: divide the rows, encode them, and learn their features."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from rqr_jax.core.arrays import Floats, Indices, Mask, RowSelection
from rqr_jax.core.checks import FitWarning
from rqr_jax.data.columns import CategoryColumn, NumberColumn, holds_dates, labels
from rqr_jax.data.encoding import Encoded, Encoder
from rqr_jax.inference.pilot.line import as_design
from rqr_jax.tabular.dependence import Dependence, is_subject_name, times_of
from rqr_jax.tabular.division import calibration_mode, divide
from rqr_jax.tabular.ensemble.fitting import fit_ensemble
from rqr_jax.tabular.ensemble.model import Ensemble
from rqr_jax.tabular.features import Features, LinearFeatures
from rqr_jax.tabular.learners.base import FoldedRows
from rqr_jax.tabular.learners.own import Given, OwnModel
from rqr_jax.tabular.model import as_given
from rqr_jax.tabular.readout.problem import LabelledRows
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.wild_rows import wild_rows

FEWEST_ROWS_TO_LEARN = 50
# Fitting roots takes time as the cube of their columns. Past this many, a linear ensemble stands between.
MOST_LINEAR_COLUMNS = 250


class TrainingTable(NamedTuple):
    """Rows with a response and a weight. ``named`` says whether the columns came with names.

    A model ``for_known`` subjects divides their rows like any others. Otherwise each subject's rows stay together.
    """

    table: pd.DataFrame
    named: bool
    y: Floats
    weights: Floats
    dependence: Dependence
    for_known: bool = False

    @property
    def clusters(self) -> Indices:
        return self.dependence.copies if self.for_known else self.dependence.clusters

    def take(self, rows: RowSelection) -> Self:
        dependence = self.dependence._replace(
            copies=self.dependence.copies[rows], clusters=self.dependence.clusters[rows]
        )
        return self._replace(
            table=self.table.iloc[rows], y=self.y[rows], weights=self.weights[rows], dependence=dependence
        )


class Prepared(NamedTuple):
    """The ``learning`` rows have out-of-fold features, if those are learned. The features never saw the ``unseen``."""

    encoder: Encoder
    features: LinearFeatures | Ensemble
    learning: Indices
    encoded: Encoded
    given: Given
    rows: LabelledRows
    unseen: Indices
    wild: int
    time_place: int | None
    mode: str
    seed: int


def _is_learned(kind: str | BaseEstimator, data: TrainingTable) -> bool:
    """Whether the features are cross-fitted."""
    if isinstance(kind, str):
        return data.for_known or (kind != "linear" and len(data.y) >= FEWEST_ROWS_TO_LEARN)
    return hasattr(kind, "predict")


def _fit_encoder(data: TrainingTable, settings: TableSettings, learning: Indices) -> Encoder:
    settled: dict[str, NumberColumn | CategoryColumn] = {}
    identifier = data.dependence.identifier
    # A column that only acts like an identifier may also be a real covariate.
    if identifier is not None and (settings.clusters or is_subject_name(identifier) or not data.for_known):
        settled[identifier] = CategoryColumn.unused(identifier)
    if settings.time:
        times = data.table[settings.time]
        settled[settings.time] = NumberColumn.fit(settings.time, times, learning, holds_dates(times))
    return Encoder.fit(data.table, data.named, learning, settled)


def _warn_if_response_is_a_column(given: Given, y: Floats) -> None:
    if np.ptp(y) and len(copies := np.flatnonzero((y[:, None] == given.X).all(0))):
        message = f"Column {given.names[copies[0]]!r} is the response itself. Leave it out of X."
        warnings.warn(message, FitWarning, stacklevel=6)


def _warned_wild_rows(X: Floats, y: Floats, coverage: float) -> Mask:
    is_wild = wild_rows(as_design(X), y, coverage)
    if is_wild.any():
        warnings.warn(
            f"{is_wild.sum():,} response(s), such as {y[is_wild][0]:g}, lie far from all the others and were "
            "left out of the fit. Check them for errors.",
            FitWarning,
            stacklevel=6,
        )
    return is_wild


def _fit_features(
    settings: TableSettings, data: TrainingTable, given: Given, rows: FoldedRows, time_place: int | None
) -> tuple[LinearFeatures | Ensemble, Features]:
    kind = settings.features
    is_learned = _is_learned(kind, data)
    if isinstance(kind, str) and not is_learned and given.X.shape[1] > MOST_LINEAR_COLUMNS:
        kind = "linear"
        is_learned = True
    has_inputs = np.ptp(given.X, axis=0).any() or data.for_known or isinstance(kind, FrozenEstimator)
    if is_learned and has_inputs and np.ptp(rows.y) > 0:
        return fit_ensemble(
            kind,
            given,
            rows,
            settings.readout_coverage(max(settings.coverages)),
            may_log=settings.tilt == "shortest",
            time_place=time_place,
            identifier=data.dependence.identifier if data.for_known else None,
        )
    linear = LinearFeatures()
    if hasattr(kind, "transform") and not is_learned:
        linear = LinearFeatures(transformer=OwnModel.fit(kind, given, rows))
    return linear, linear(given)


def prepare(data: TrainingTable, settings: TableSettings, rng: np.random.RandomState) -> Prepared:
    mode = calibration_mode(settings.calibrate, data.y)
    groups = None if settings.groups is None else labels(data.table[settings.groups]).codes
    times = times_of(data.table[settings.time]) if settings.time else None
    learns_mean = _is_learned(settings.features, data) and not isinstance(settings.features, FrozenEstimator)
    division = divide(data.clusters, settings, mode, learns_mean, rng, groups, times)
    encoder = _fit_encoder(data, settings, division.learning)
    seed = int(rng.randint(2**30))

    encoded = encoder.encode(data.table.iloc[division.learning])
    is_wild = _warned_wild_rows(encoded.X, data.y[division.learning], max(settings.coverages))
    encoded = encoded.take(~is_wild) if is_wild.any() else encoded
    learning = division.learning[~is_wild]
    given = as_given(encoder, data.table.iloc[learning], encoded)
    _warn_if_response_is_a_column(given, data.y[learning])

    _, fold = np.unique(division.fold[~is_wild], return_inverse=True)
    rows = FoldedRows(X=given.X, y=data.y[learning], weights=data.weights[learning], fold=fold, seed=seed)
    time = data.dependence.time
    time_place = encoder.names.index(time) if time in encoder.names else None
    fitted, features = _fit_features(settings, data, given, rows, time_place)
    return Prepared(
        encoder=encoder,
        features=fitted,
        learning=learning,
        encoded=encoded,
        given=given,
        rows=LabelledRows(features=features, y=rows.y, weights=rows.weights, fold=rows.fold),
        # Under cross-calibration the wild rows must still count as misses.
        unseen=division.learning[is_wild] if mode == "cross" else division.calibrating,
        wild=int(is_wild.sum()),
        time_place=time_place,
        mode=mode,
        seed=seed,
    )
