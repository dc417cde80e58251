"""The fitted ensemble: a blend of learners for the mean, and models of the noise's scale and lean.

Each learner is the average of one for each fold. The fitted rows' features come from the learners that did not see
them, so the readout sees honest errors.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.data.scaling import ResponseScale, Standardization
from rqr_jax.runtime.kernel_arrays import rounded
from rqr_jax.runtime.threads import on_every_core
from rqr_jax.storage.records import storable
from rqr_jax.tabular.ensemble.offsets import SubjectEffects, Trend
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.learners.base import Learner, Prediction
from rqr_jax.tabular.learners.own import Given, Own

_FARTHEST = 1e6
_ROWS_PER_THREAD = 4096
_CACHED_VALUES = 2**15
_NAMES = ("intercept", "mean rank", "mean rank²", "scale rank", "scale rank²", "lean")


class RowLaw(NamedTuple):
    """What the ensemble says of each row's response, in working units. The lean is the mean sign of its residual."""

    mean: Floats
    log_scale: Floats
    lean: Floats


def blended(predictions: list[Prediction], weights: Floats, offset: Prediction) -> Prediction:
    """Its hints are the learners' own, how far they disagree, and the offset's."""
    values = np.column_stack([prediction.value for prediction in predictions])
    mean = values @ weights
    hints = [prediction.hints for prediction in predictions]
    if len(predictions) > 1:
        hints.append(np.log(np.abs(values - mean[:, None]) @ weights + 1e-4)[:, None])
    return Prediction(value=mean + offset.value, hints=np.hstack([*hints, offset.hints]))


def noise_inputs(blend: Prediction, X: Floats) -> Floats:
    """What the models of the noise read. Stored ones depend on this order."""
    return np.vstack([blend.value, blend.hints.T, X.T]).T


@storable("learner-inputs")
@dataclass(frozen=True)
class LearnerInputs:
    """The learners read the encoded ``columns`` that vary, standardized."""

    columns: Indices
    standardization: Standardization

    @classmethod
    def of(cls, design: Floats) -> Self:
        varying = np.flatnonzero(np.ptp(design, axis=0) > 0)
        return cls(columns=varying, standardization=Standardization.of(design[:, varying]))

    def __call__(self, design: Floats) -> Floats:
        """Stored column by column, which is how most learners read them."""
        columns = np.empty((len(self.columns), len(design)), np.float32)
        centres = np.asarray(self.standardization.centre)[:, None]
        scales = np.asarray(self.standardization.scale)[:, None]
        # A few columns at a time stay in the processor's cache.
        count = max(_CACHED_VALUES // max(len(design), 1), 1)
        for part in (slice(first, first + count) for first in range(0, len(columns), count)):
            values = (design.T[self.columns[part]] - centres[part]) / scales[part]
            columns[part] = rounded(np.clip(values, -_FARTHEST, _FARTHEST, out=values), "float32")
        return columns.T


@storable("fold-models")
@dataclass(frozen=True)
class FoldModels:
    """The ``scales`` add up to the log of the scale's ``size_power``. The ``leans`` add up too."""

    own: Own | None
    means: tuple[Learner, ...]
    scales: tuple[Learner, ...]
    size_power: float
    leans: tuple[Learner, ...]

    def __call__(self, X: Floats, own: list[Prediction], weights: Floats, offset: Prediction) -> RowLaw:
        """Given the prediction of any ``own`` model."""
        blend = blended(own + [learner(X) for learner in self.means], weights, offset)
        inputs = noise_inputs(blend, X)
        return RowLaw(
            mean=blend.value,
            log_scale=sum((model(inputs).value for model in self.scales), np.zeros(len(X))) / self.size_power,
            lean=sum((model(inputs).value for model in self.leans), np.zeros(len(X))),
        )


@storable("ensemble")
@dataclass(frozen=True)
class Ensemble:
    """The ranges and knots are those of the out-of-fold `RowLaw` of the fitted rows.

    The laws that the ``folds`` give are averaged. Only format version 1 has more than one.
    """

    inputs: LearnerInputs
    response_scale: ResponseScale
    blend: dict[str, float]
    folds: tuple[FoldModels, ...]
    trend: Trend | None
    subjects: SubjectEffects | None
    log_scale_range: Floats
    lean_range: Floats
    mean_knots: Floats
    log_scale_knots: Floats
    residual_quantiles: Floats  # Equally likely residuals, from which to take a mean on the log scale.

    def features(self, law: RowLaw) -> Features:
        """Ranks keep each column bounded, however far a new row lies from the old ones."""
        log_scale = np.clip(law.log_scale, *self.log_scale_range)
        mean_rank = _rank(law.mean, self.mean_knots)
        scale_rank = _rank(log_scale, self.log_scale_knots)
        lean = np.clip(law.lean, *self.lean_range)
        units = self.response_scale.standardization
        return Features(
            X=np.column_stack([np.ones(len(lean)), mean_rank, mean_rank**2, scale_rank, scale_rank**2, lean]),
            names=_NAMES,
            centre=units.back(law.mean),
            scale=units.scale * np.exp(log_scale),
            log=self.response_scale.log,
        )

    def __call__(self, given: Given) -> Features:
        count = len(given.X)
        weights = np.array([*self.blend.values()])
        # The user's own model need not be safe to share among threads.
        owns = [
            [] if fold.own is None else [own_prediction(fold.own, given, self.response_scale)] for fold in self.folds
        ]
        effects = Prediction.without_hints(np.zeros(count)) if self.subjects is None else self.subjects(given.table)

        def averaged(rows: slice) -> Floats:
            X = self.inputs(given.X[rows])
            offset = effects.take(rows)
            if self.trend is not None:
                offset = offset._replace(value=offset.value + self.trend(X))
                X = self.trend.held(X)
            pairs = zip(self.folds, owns, strict=True)
            return np.mean([fold(X, [one.take(rows) for one in own], weights, offset) for fold, own in pairs], axis=0)

        parts = [slice(first, first + _ROWS_PER_THREAD) for first in range(0, max(count, 1), _ROWS_PER_THREAD)]
        return self.features(RowLaw._make(np.hstack(on_every_core(averaged, parts))))

    def mean(self, features: Features) -> Floats:
        if self.response_scale.log is None:
            return features.centre
        return np.mean([features.responses(residual) for residual in self.residual_quantiles], axis=0)


def own_prediction(own: Own, given: Given, scale: ResponseScale) -> Prediction:
    return Prediction.without_hints(scale.forward(own(given)[:, 0]))


def _rank(values: Floats, knots: Floats) -> Floats:
    return np.interp(values, knots, np.linspace(-1, 1, len(knots)))
