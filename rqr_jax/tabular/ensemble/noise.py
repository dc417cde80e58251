"""Models of the ensemble's out-of-fold errors: how large they are, and which way they lean."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.tabular.learners.additive import fit_additive
from rqr_jax.tabular.learners.base import CrossFit, FoldedRows, Learner
from rqr_jax.tabular.learners.boosting import Boosting, fit_boosted

_Fit = Callable[[FoldedRows], CrossFit]

# An interval's ends answer to the larger errors, which this power of their sizes favours.
SIZE_POWER = 1.5


class Stages(NamedTuple):
    """Models whose predictions add up, and their out-of-fold sum."""

    learners: tuple[Learner, ...]
    out_of_fold: Floats


def _scale_choices(rows: FoldedRows, hint_count: int, boosting: Boosting | None) -> list[list[_Fit]]:
    """The models among which each stage chooses. The columns are those of `noise_inputs`."""
    mean, hints, covariates = np.split(np.arange(rows.X.shape[1]), [1, 1 + hint_count])
    additive = partial(fit_additive, is_scale=True)
    choices: list[list[_Fit]] = [
        [
            partial(additive, straight=np.r_[mean, hints]),
            partial(additive, curved=mean, straight=hints),
            partial(additive, curved=covariates, straight=hints),
        ],
        [partial(additive, straight=covariates), partial(additive, curved=covariates)],
    ]
    if boosting is not None:
        leaf = int(np.clip(len(rows.y) / 30, 20, 60))
        choices.append(
            [partial(fit_boosted, boosting=boosting, objective="gamma", num_leaves=12, min_data_in_leaf=leaf)]
        )
    return choices


def fit_scales(errors: FoldedRows, hint_count: int, boosting: Boosting | None) -> Stages:
    """Stages of gamma regression on a power of the errors' sizes, each kept only if it helps on held-out rows."""
    rows = errors._replace(y=(np.abs(errors.y) + 0.01 * np.median(np.abs(errors.y)) + 1e-7) ** SIZE_POWER)

    def deviance(stages: Stages) -> float:
        logs = stages.out_of_fold
        return float(np.average(np.minimum(rows.y / np.exp(logs), 30) + logs, weights=rows.weights))

    def extended(stages: Stages, fit: _Fit) -> Stages:
        rest = rows._replace(y=np.minimum(rows.y / np.exp(stages.out_of_fold), 15))
        stage = fit(rest)
        logs = stages.out_of_fold + np.clip(stage.out_of_fold.value, -8, 8)
        return Stages(learners=(*stages.learners, stage.learner), out_of_fold=logs)

    constant = fit_additive(rows, is_scale=True)
    stages = Stages(learners=(constant.learner,), out_of_fold=constant.out_of_fold.value)
    for fits in _scale_choices(rows, hint_count, boosting):
        best = min((extended(stages, fit) for fit in fits), key=deviance)
        if deviance(best) < deviance(stages) - 1 / len(rows.y):
            stages = best
    return stages


def fit_leans(errors: FoldedRows, boosting: Boosting | None) -> Stages:
    """A model of the errors' signs, whose mean falls as the noise skews right. It is kept only if it predicts them."""
    rows = errors._replace(y=np.sign(errors.y))
    if boosting is not None:
        model = fit_boosted(rows, boosting, num_leaves=8, min_data_in_leaf=50)
    else:
        model = fit_additive(rows, curved=np.arange(rows.X.shape[1]))
    lean = model.out_of_fold.value
    if np.var(rows.y - lean) < np.var(rows.y) * (1 - 15 / len(lean)):
        return Stages(learners=(model.learner,), out_of_fold=lean)
    return Stages(learners=(), out_of_fold=np.zeros(len(lean)))
