"""Cross-fit the ensemble."""

from itertools import count

import numpy as np
from sklearn.base import BaseEstimator

from rqr_jax.core.arrays import Floats
from rqr_jax.data.scaling import ResponseScale
from rqr_jax.runtime.kernel_arrays import rounded
from rqr_jax.runtime.progress import progress
from rqr_jax.tabular.ensemble.means import RECIPES, Recipe, blend_weights, fit_means, helpful_log
from rqr_jax.tabular.ensemble.model import Ensemble, FoldModels, LearnerInputs, RowLaw, blended, noise_inputs
from rqr_jax.tabular.ensemble.noise import SIZE_POWER, fit_leans, fit_scales
from rqr_jax.tabular.ensemble.offsets import SubjectEffects, Trend, first_effects
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.learners.base import FoldedRows, Prediction
from rqr_jax.tabular.learners.own import Given, cross_fit_own, name_of
from rqr_jax.tabular.subjects import subject_keys

_KNOTS = 33
_RESIDUAL_QUANTILES = 50


def _knots(values: Floats) -> Floats:
    """Quantiles, kept strictly in order."""
    return np.quantile(values, np.linspace(0, 1, _KNOTS)) + 1e-6 * np.linspace(-1, 1, _KNOTS)


def fit_ensemble(
    kind: str | BaseEstimator,
    given: Given,
    rows: FoldedRows,
    coverage: float,
    *,
    may_log: bool,
    time_place: int | None,
    identifier: str | None,
) -> tuple[Ensemble, Features]:
    """The ensemble, and the out-of-fold features of its own rows.

    ``kind`` is a name, or the user's regressor. The design's column at ``time_place`` gets a trend, and each value of
    the table's ``identifier`` gets an effect.
    """
    inputs = LearnerInputs.of(given.X)
    rows = rows._replace(X=inputs(given.X))
    is_own = not isinstance(kind, str)
    recipe = Recipe(learners=()) if is_own else RECIPES[kind if len(inputs.columns) else "linear"]
    with progress("Fitting features", len(recipe.learners) + 2) as report:
        done = count(1)
        response_scale = ResponseScale.of(
            rows.y, helpful_log(rows) if may_log and not is_own and len(inputs.columns) else None
        )
        working = rows._replace(y=rounded(response_scale.forward(rows.y), "float64"))
        trend = None if is_own or time_place not in inputs.columns else Trend.fit(working, inputs.columns == time_place)
        along_trend = np.zeros(len(rows.y)) if trend is None else trend(working.X)
        target = working._replace(y=working.y - along_trend)
        if identifier is not None and not is_own:
            target = target._replace(y=target.y - first_effects(target, subject_keys(given.table[identifier])))

        learners = fit_means(target, recipe, coverage, advance=lambda: report(next(done)))
        predictions = {name: fitted.out_of_fold for name, fitted in learners.items()}
        own = None
        if is_own:
            own, values = cross_fit_own(kind, given, rows)
            predictions[name_of(kind)] = Prediction.without_hints(response_scale.forward(values))
        weights = blend_weights(np.column_stack([each.value for each in predictions.values()]), target)
        blend = {name: float(weight) for name, weight in zip(predictions, weights, strict=True) if weight}
        kept = [predictions[name] for name in blend]
        mean = blended(kept, weights[weights > 0], Prediction.without_hints(along_trend))
        subjects = None
        if identifier is not None:
            subjects, effects = SubjectEffects.fit(given.table[identifier], working.y - mean.value)
            mean = blended(kept, weights[weights > 0], effects._replace(value=along_trend + effects.value))

        errors = working._replace(X=noise_inputs(mean, working.X).astype(np.float32), y=working.y - mean.value)
        scales = fit_scales(errors, mean.hints.shape[1], recipe.scale_boosting)
        report(next(done))
        leans = fit_leans(errors, recipe.lean_boosting)

    law = RowLaw(mean=mean.value, log_scale=scales.out_of_fold / SIZE_POWER, lean=leans.out_of_fold)
    means = tuple(learners[name].learner for name in blend if name in learners)
    models = FoldModels(own=own, means=means, scales=scales.learners, size_power=SIZE_POWER, leans=leans.learners)
    middles = (np.arange(_RESIDUAL_QUANTILES) + 0.5) / _RESIDUAL_QUANTILES
    ensemble = Ensemble(
        inputs=inputs,
        response_scale=response_scale,
        blend=blend,
        folds=(models,),
        trend=trend,
        subjects=subjects,
        log_scale_range=np.quantile(law.log_scale, [0.001, 0.999]),
        lean_range=np.quantile(law.lean, [0.001, 0.999]),
        mean_knots=_knots(law.mean),
        log_scale_knots=_knots(law.log_scale),
        residual_quantiles=np.quantile(errors.y / np.exp(law.log_scale), middles),
    )
    return ensemble, ensemble.features(law)
