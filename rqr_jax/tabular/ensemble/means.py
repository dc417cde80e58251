"""The ensemble's mean: the scale on which to learn it, its learners, and their blend."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from rqr_jax.core.arrays import Floats
from rqr_jax.data.scaling import LogScale, ResponseScale
from rqr_jax.runtime.kernel_arrays import rounded
from rqr_jax.tabular.learners.additive import fit_additive
from rqr_jax.tabular.learners.base import CrossFit, FoldedRows
from rqr_jax.tabular.learners.boosting import Boosting, fit_boosted
from rqr_jax.tabular.learners.network_training import fit_network
from rqr_jax.tabular.learners.trees import fit_forest


class Recipe(NamedTuple):
    """The learners in the order of their cost, and how hard each fold's trees work."""

    learners: tuple[str, ...]
    mean_boosting: Boosting = Boosting(learning_rate=0.08, most_trees=400, may_refit=True)
    scale_boosting: Boosting | None = Boosting(learning_rate=0.06, most_trees=100)
    lean_boosting: Boosting | None = Boosting(learning_rate=0.08, most_trees=60)
    random_trees: int = 30


RECIPES = {
    "auto": Recipe(("linear", "splines", "boosted trees", "random trees", "network")),
    "trees": Recipe(
        ("linear", "boosted trees", "random trees"),
        mean_boosting=Boosting(learning_rate=0.2, most_trees=120),
        scale_boosting=Boosting(learning_rate=0.2, most_trees=30),
        lean_boosting=None,
        random_trees=10,
    ),
    "linear": Recipe(("linear",), scale_boosting=None, lean_boosting=None),
    "splines": Recipe(("linear", "splines"), scale_boosting=None, lean_boosting=None),
    "network": Recipe(("network",)),
}
_TRIAL_BOOSTING = Boosting(learning_rate=0.35, most_trees=25)
_LEAST_WEIGHT = 0.05
_FEWEST_TRIAL_ROWS = 100
_MOST_TRIAL_ROWS = 3000
# Where the other learners leave this share of a constant's error, the response is mostly noise, and the dear learners
# do not earn their time.
_DEAR = ("random trees", "network")
_NOISY_SHARE = 0.85


def _trial_error(rows: FoldedRows, log: LogScale | None) -> float:
    """Of quick trees that are fitted on this scale, in the response's own units."""
    scale = ResponseScale.of(rows.y, log)
    trial = rows._replace(y=rounded(scale.forward(rows.y), "float64"), fold=rows.fold % 2)
    return rows.mean_error(scale.back(fit_boosted(trial, _TRIAL_BOOSTING).out_of_fold.value))


def helpful_log(rows: FoldedRows) -> LogScale | None:
    """A log scale, if the responses crowd against a floor, trail off above it, and are predicted better so."""
    least, low, median, high = np.quantile(rows.y, [0, 0.02, 0.5, 0.98])
    if len(rows.y) < _FEWEST_TRIAL_ROWS or not high - median > 2 * (median - low) > 0:
        return None
    log = LogScale(least=float(least), step=float(0.1 * (median - least)))
    some = rows.take(slice(_MOST_TRIAL_ROWS))
    return log if _trial_error(some, log) < _trial_error(some, None) else None


def fit_means(rows: FoldedRows, recipe: Recipe, coverage: float, advance: Callable[[], None]) -> dict[str, CrossFit]:
    """``advance`` is called as each learner finishes."""
    every_column = np.arange(rows.X.shape[1])
    fits: dict[str, Callable[[], CrossFit]] = {
        "linear": partial(fit_additive, rows, straight=every_column),
        "splines": partial(fit_additive, rows, curved=every_column),
        "boosted trees": partial(fit_boosted, rows, recipe.mean_boosting),
        "random trees": partial(fit_forest, rows, recipe.random_trees),
    }
    learners: dict[str, CrossFit] = {}
    noisy_error = _NOISY_SHARE * rows.mean_error(float(np.average(rows.y, weights=rows.weights)))
    for name in recipe.learners:
        least_error = min((rows.mean_error(other.out_of_fold.value) for other in learners.values()), default=np.inf)
        if not (name in _DEAR and noisy_error < least_error < np.inf):
            learners[name] = fit_network(rows, coverage, least_error) if name == "network" else fits[name]()
        advance()
    return learners


def blend_weights(means: Floats, rows: FoldedRows) -> Floats:
    """Non-negative weights that add up to 1 and give a small absolute error. Tiny ones are dropped."""
    errors = means - rows.y[:, None]
    row_weights = rows.weights
    for _ in range(3):
        weighted = errors * np.sqrt(row_weights)[:, None]
        # Minimizing |errors·w|² + (1 − Σw)² gives the best blend's direction, whatever the errors' size.
        table = np.vstack([weighted / (np.linalg.norm(weighted, axis=0).min() + 1e-300), np.ones(errors.shape[1])])
        weights, _ = nnls(table, np.r_[np.zeros(len(errors)), 1.0])
        weights = np.where(weights > _LEAST_WEIGHT * weights.sum(), weights, 0)
        weights /= weights.sum()
        sizes = np.abs(errors @ weights)
        row_weights = rows.weights / (sizes + sizes.mean() + 1e-300)
    return weights
