"""The user's own scikit-learn regressor or transformer, whether fitted here or frozen."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_array, check_is_fitted, has_fit_parameter

from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.core.checks import FitWarning
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.base import FoldedRows


class Given(NamedTuple):
    """Some rows as the user gave them, and encoded as the columns ``X`` with these ``names``."""

    table: pd.DataFrame
    has_names: bool
    X: Floats
    names: Sequence[str]

    def take(self, rows: RowSelection) -> Self:
        return self._replace(table=self.table.iloc[rows], X=self.X[rows])


Own = Callable[[Given], Floats]


def name_of(model: BaseEstimator) -> str:
    return type(model.estimator if isinstance(model, FrozenEstimator) else model).__name__


def warn_if_trained(model: BaseEstimator) -> None:
    # Some libraries' models lack scikit-learn's tags.
    with suppress(NotFittedError, AttributeError, TypeError):
        if hasattr(model, "predict") and not isinstance(model, FrozenEstimator):
            check_is_fitted(model)
            warnings.warn(
                f"This {name_of(model)} is already trained, and copies of it will be trained again. To use it as it "
                "is, pass features=FrozenEstimator(model), from sklearn.frozen.",
                FitWarning,
                stacklevel=3,
            )


def _weight_parameter(model: BaseEstimator) -> str | None:
    """How ``fit`` takes weights. A pipeline hands them to its last step."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner = _weight_parameter(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


def _frozen_input(model: FrozenEstimator, given: Given) -> pd.DataFrame | np.ndarray:
    """The columns that it was trained on, if it names them, so that the table may have others."""
    if not given.has_names:
        return given.table.to_numpy()
    names = list(getattr(model, "feature_names_in_", getattr(model, "feature_names_", ())))
    return given.table[names] if names and set(names) <= set(given.table) else given.table


@dataclass(frozen=True)
class OwnModel:
    model: BaseEstimator

    def _input(self, given: Given) -> pd.DataFrame | np.ndarray:
        """A frozen model or a pipeline gets the user's own columns. Any other model gets the encoded numbers."""
        if isinstance(self.model, FrozenEstimator):
            return _frozen_input(self.model, given)
        return given.table if isinstance(self.model, Pipeline | ColumnTransformer) else given.X[:, 1:]

    @classmethod
    def fit(cls, model: BaseEstimator, given: Given, rows: FoldedRows) -> Self:
        if isinstance(model, FrozenEstimator):
            return cls(model)
        own = cls(clone(model))
        unseeded = [
            name for name, value in model.get_params().items() if name.endswith("random_state") and value is None
        ]
        own.model.set_params(**dict.fromkeys(unseeded, rows.seed))
        parameter = _weight_parameter(model) if np.ptp(rows.weights) else None
        with config_context(enable_metadata_routing=False):
            own.model.fit(own._input(given), rows.y, **{parameter: rows.weights} if parameter else {})
        return own

    def __call__(self, given: Given) -> Floats:
        """Its predictions or its columns, shaped (rows, outputs)."""
        apply = self.model.predict if hasattr(self.model, "predict") else self.model.transform
        values = apply(self._input(given))
        values = values.toarray() if hasattr(values, "toarray") else values
        return np.reshape(check_array(values, ensure_2d=False, dtype=float, input_name="features"), (len(given.X), -1))


@dataclass(frozen=True)
class _Average:
    models: tuple[OwnModel, ...]

    def __call__(self, given: Given) -> Floats:
        return np.mean([model(given) for model in self.models], axis=0)


@storable("absent-model")
@dataclass(frozen=True)
class AbsentModel:
    """Stands in a saved file for the user's frozen model, which is code."""

    name: str

    def __call__(self, given: Given) -> Floats:
        raise ValueError(
            f"This file holds the intervals around a {self.name}, but not that model. In Python, hand it back with "
            "rqr.load(path).with_model(model)."
        )


def cross_fit_own(model: BaseEstimator, given: Given, rows: FoldedRows) -> tuple[Own, Floats]:
    """A regressor, fitted in the response's own units; and each row's prediction from a copy that did not see it."""
    if isinstance(model, FrozenEstimator):
        return OwnModel(model), OwnModel(model)(given)[:, 0]
    models = []
    values = np.zeros(len(rows.y))
    for split in rows.splits():
        models.append(OwnModel.fit(model, given.take(split.training), rows.take(split.training)))
        values[split.held_out] = models[-1](given.take(split.held_out))[:, 0]
    return _Average(tuple(models)), values
