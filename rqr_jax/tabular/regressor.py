"""Calibrated prediction intervals for tables, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state

from rqr_jax.calibration.metrics import interval_score
from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_finite, one_or_each
from rqr_jax.data.frames import TableLike, as_frame, as_target
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.reports.comparison import Report
from rqr_jax.reports.peers import PeerRows
from rqr_jax.storage import archive
from rqr_jax.storage.atomic import FilePath
from rqr_jax.tabular.assembly import fit_table
from rqr_jax.tabular.calibrating import recalibrated, warn_of_small_groups
from rqr_jax.tabular.dependence import Dependence
from rqr_jax.tabular.ensemble.model import Ensemble
from rqr_jax.tabular.learners.own import AbsentModel, OwnModel, name_of, warn_if_trained
from rqr_jax.tabular.model import TableModel
from rqr_jax.tabular.preparation import MOST_LINEAR_COLUMNS, TrainingTable
from rqr_jax.tabular.reporting import report_on
from rqr_jax.tabular.settings import TableSettings

_Value = TypeVar("_Value")

# What a saved file has for the features, in place of a frozen model.
_ABSENT = "frozen"


def _as_weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    given = as_finite("sample_weight", 1 if sample_weight is None else sample_weight)
    weights = one_or_each("sample_weight", given, rows)
    if rows and (weights.min() < 0 or not weights.any()):
        raise ValueError(f"sample_weight must not be negative or all zero; its least is {weights.min():g}.")
    return weights / (weights.max(initial=0) or 1)


def _usable(table: pd.DataFrame, y: Floats, sample_weight: ArrayLike | None) -> tuple[pd.DataFrame, Floats, Floats]:
    """The rows that have a response and a weight."""
    weights = _as_weights(sample_weight, len(table))
    is_usable = ~np.isnan(y) & (weights > 0)
    return table if is_usable.all() else table.iloc[is_usable], y[is_usable], weights[is_usable]


class IntervalRegressor(RegressorMixin, BaseEstimator):
    """Intervals that hold a share ``coverage`` of new responses, from arrays, pandas, polars or dicts.

    Args:
        coverage: between 0 and 1, or a list of such numbers for nested intervals.
        tilt: "shortest", "equal-tailed", or a number in the response's units (0 keeps the mean).
        features: "auto", the quick "trees", "linear", "splines", "network", or a scikit-learn regressor or transformer.
            One in a ``FrozenEstimator`` is used as it is.
        calibrate: True or "split", which has a proof; "cross", which has none; or False.
        groups: a column of ``X`` in each of whose values the coverage should hold.
        clusters: the column that names each row's subject. By default one is looked for; False takes all rows as
            independent.
        time: the column of dates or numbers that orders the rows. By default any column of dates; False for none.
        side: "both" for an interval, or "upper" or "lower" for one bound, whose other end is infinite.
        random_state: seeds the division of the rows, the learners and the sampler.

    Attributes:
        tilt_: the tilt in the response's units, averaged over the rows. A list, for a list of coverages.
        blend_: the weight of each learner in the mean.
        calibration_: "split", "cross" or "none".
        clusters_, time_: the columns that were taken as the identifier and the time, or None.
        row_counts_: how many rows were "fitted", "calibrating", "wild" and "missing" a response.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(3000, 1))
    >>> reg = IntervalRegressor(coverage=0.95, features="linear").fit(X, 10 * X[:, 0] + rng.normal(size=3000))
    >>> reg.predict_interval([[0.5]]).round()
    array([[3., 7.]])
    """

    _peer_rows: PeerRows | None

    def __init__(
        self,
        coverage: float | Sequence[float] = 0.9,
        *,
        tilt: float | str = "shortest",
        features: str | BaseEstimator = "auto",
        calibrate: bool | str = True,
        groups: str | int | None = None,
        clusters: str | int | Literal[False] | None = None,
        time: str | int | Literal[False] | None = None,
        side: str = "both",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.coverage = coverage
        self.tilt = tilt
        self.features = features
        self.calibrate = calibrate
        self.groups = groups
        self.clusters = clusters
        self.time = time
        self.side = side
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on ``X`` (rows, columns) and ``y`` (rows,). Rows with no response or no weight are left out."""
        table, named = as_frame(X)
        settings = TableSettings.checked(self, table.columns)
        warn_if_trained(settings.features)
        response = as_target(y, X, len(table))
        table, usable_y, weights = _usable(table, response, sample_weight)
        dependence = Dependence.find(table, usable_y, settings)
        data = TrainingTable(table=table, named=named, y=usable_y, weights=weights, dependence=dependence)
        fitted = fit_table(data, settings, check_random_state(self.random_state))
        counts = fitted.row_counts._replace(missing=int(np.isnan(response).sum()))
        target = getattr(y, "name", None)
        self._adopt(replace(fitted, row_counts=counts, target=target if isinstance(target, str) else None))
        self._peer_rows = None
        if fitted.encoder.width <= MOST_LINEAR_COLUMNS:
            self._peer_rows = PeerRows.sampled(table, usable_y, dependence.clusters, fitted.encoder)
        return self

    def recalibrate(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Set the stretch anew from labelled rows that the fit did not see. Nothing is refitted."""
        table = self._table(X)
        table, response, weights = _usable(table, as_target(y, X, len(table)), sample_weight)
        fitted = self.fitted_
        if fitted.fitted_rows is not None and fitted.fitted_rows.are_among(fitted.encoder, table, response):
            raise ValueError("These rows were fitted, so they would make the intervals too narrow. Pass fresh ones.")
        dependence = Dependence.under(table, response, fitted.settings, fitted.identifier, time=None)
        data = TrainingTable(
            table=table, named=fitted.encoder.named, y=response, weights=weights, dependence=dependence
        )
        self._adopt(recalibrated(fitted, data))
        warn_of_small_groups(self.fitted_, data)
        return self

    def with_model(self, model: BaseEstimator) -> Self:
        """Hand back the trained model that these intervals were fitted around, which a saved file leaves out."""
        check_is_fitted(self)
        if self.fitted_.settings.features != _ABSENT:
            raise ValueError("with_model is for intervals that were saved without their FrozenEstimator.")
        self.features = model if isinstance(model, FrozenEstimator) else FrozenEstimator(model)
        return self._adopt(self.fitted_.with_own(OwnModel(self.features), self.features))

    @classmethod
    def _restored(cls, fitted: TableModel) -> Self:
        regressor = cls(**vars(fitted.settings))._adopt(fitted)
        regressor._peer_rows = None
        return regressor

    def _adopt(self, fitted: TableModel) -> Self:
        self.fitted_ = fitted
        self.clusters_ = fitted.identifier
        self.time_ = None if fitted.timeline is None else fitted.timeline.column
        self.tilt_ = self._by_level([level.readout.tilt for level in fitted.levels])
        self.blend_ = dict(fitted.features.blend) if isinstance(fitted.features, Ensemble) else {"linear": 1.0}
        self.calibration_ = fitted.mode
        self.row_counts_ = fitted.row_counts._asdict()
        self.n_features_in_ = len(fitted.encoder.columns)
        self.__dict__.pop("feature_names_in_", None)
        if fitted.encoder.named:
            self.feature_names_in_ = np.array(fitted.encoder.inputs, dtype=object)
        return self

    @property
    def posterior_(self) -> StaticPosterior | list[StaticPosterior]:
        """The uncalibrated roots, over the columns of `design_matrix`. A list, for a list of coverages.

        Under learned features they are sampled on first use. For a plain band, they are parallel roots at tilt 0.
        """
        check_is_fitted(self)
        return self._by_level([level.readout.posterior for level in self.fitted_.levels])

    def _by_level(self, values: list[_Value]) -> _Value | list[_Value]:
        return values if np.ndim(self.fitted_.settings.coverage) else values[0]

    def _table(self, X: TableLike) -> pd.DataFrame:
        check_is_fitted(self)
        return self.fitted_.encoder.matched(*as_frame(X))

    def design_matrix(self, X: TableLike) -> pd.DataFrame:
        """The columns that `posterior_` is linear in. Under learned features its response is a scaled residual."""
        table = self._table(X)
        return pd.concat([rows.features.design for _, rows in self.fitted_.in_chunks(table)], ignore_index=True)

    def predict_interval(self, X: TableLike) -> Floats:
        """The ends of each row's closed interval, shaped (rows, 2), or (rows, levels, 2) for a list of coverages."""
        table = self._table(X)
        intervals = self.fitted_.intervals(table)
        return intervals if np.ndim(self.fitted_.settings.coverage) else intervals[:, 0]

    def predict(self, X: TableLike) -> Floats:
        """An estimate of the conditional mean, which the interval's midpoint is not."""
        table = self._table(X)
        return self.fitted_.means(table)

    def report(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        by: str | Sequence[str] | None = None,
        peers: bool = True,
        penalty: float = 0.0,
        coverage: float | None = None,
    ) -> Report:
        """Our intervals beside seven linear methods', on rows that the fit did not see.

        The coverage is broken down ``by`` these columns of ``X``. By default all are searched for the worst subgroups.
        The peers learn from the fitted rows, which a loaded model no longer has, and are left out past 250 encoded
        columns. ``penalty`` is the L1 penalty of the quantile fits. Of several coverages, ``coverage`` picks one; the
        first by default.
        """
        check_is_fitted(self)
        given, named = as_frame(X)
        peer_rows = self._peer_rows if peers else None
        return report_on(self.fitted_, given, named, as_target(y, X, len(given)), coverage, by, peer_rows, penalty)

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Minus the interval score, averaged over any levels, so that a grid search tunes the interval."""
        table = self._table(X)
        response = as_target(y, X, len(table))
        weights = _as_weights(sample_weight, len(table))
        levels = zip(self.fitted_.intervals(table).transpose(1, 2, 0), self.fitted_.settings.coverages, strict=True)
        scores = [interval_score(response, lower, upper, coverage, weights) for (lower, upper), coverage in levels]
        return -float(np.mean(scores))

    def save(self, path: FilePath) -> None:
        """Write a file for `rqr.load`. It holds plain arrays and JSON, and none of the fitted rows.

        A ``FrozenEstimator`` is left out, and `with_model` hands it back.
        """
        check_is_fitted(self)
        fitted = self.fitted_
        features = fitted.settings.features
        if isinstance(features, FrozenEstimator):
            fitted = fitted.with_own(AbsentModel(name_of(features)), _ABSENT)
        elif not isinstance(features, str):
            raise ValueError(
                f"A {type(features).__name__} cannot be saved without code that runs on loading. Use built-in "
                "features or a FrozenEstimator, or store this estimator with pickle and load it only from a source "
                "that you trust."
            )
        archive.write(path, fitted.without_rows())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.regressor_tags.poor_score = True  # The score is not an R².
        return tags
