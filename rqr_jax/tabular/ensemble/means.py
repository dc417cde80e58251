"""The ensemble's mean: the scale on which to learn it, its learners, and their blend."""

from collections.abc import Callable
from functools import partial
from threading import Event

import numpy as np
from scipy.optimize import nnls

from rqr_jax.core.arrays import Floats
from rqr_jax.data.scaling import LogScale, ResponseScale
from rqr_jax.runtime.kernel_arrays import rounded
from rqr_jax.runtime.threads import thread_pool
from rqr_jax.tabular.learners.additive import fit_additive
from rqr_jax.tabular.learners.base import FoldedRows, Learner
from rqr_jax.tabular.learners.network_training import fit_network
from rqr_jax.tabular.learners.trees import fit_boosted, fit_forest

LEARNERS = {
    "linear": ("linear",),
    "splines": ("linear", "splines"),
    "network": ("network",),
    "auto": ("linear", "splines", "boosted trees", "random trees", "network"),
}
_LEAST_WEIGHT = 0.03
_FEWEST_TRIAL_ROWS = 100
_MOST_TRIAL_ROWS = 5000


def _trial_error(rows: FoldedRows, log: LogScale | None) -> float:
    """Of quick trees that are fitted on this scale, in the response's own units."""
    scale = ResponseScale.of(rows.y, log)
    trial = rows._replace(y=rounded(scale.forward(rows.y), "float64"), fold=rows.fold % 2)
    predicted = trial.out_of_fold(fit_boosted(trial, learning_rate=0.2, max_iter=100))
    return float(rows.weights @ np.abs(scale.back(predicted.value) - rows.y))


def helpful_log(rows: FoldedRows) -> LogScale | None:
    """A log scale, if the responses crowd against a floor, trail off above it, and are predicted better so."""
    least, low, median, high = np.quantile(rows.y, [0, 0.02, 0.5, 0.98])
    if len(rows.y) < _FEWEST_TRIAL_ROWS or not high - median > 2 * (median - low) > 0:
        return None
    log = LogScale(least=float(least), step=float(0.1 * (median - least)))
    some = rows.take(slice(_MOST_TRIAL_ROWS))
    return log if _trial_error(some, log) < _trial_error(some, None) else None


def fit_means(
    rows: FoldedRows, names: tuple[str, ...], coverage: float, advance: Callable[[], None]
) -> dict[str, list[Learner]]:
    """Each named learner, once for each fold. ``advance`` is called as each one finishes."""
    every_column = np.arange(rows.X.shape[1])
    fits: dict[str, Callable[[], list[Learner]]] = {
        "linear": partial(fit_additive, rows, straight=every_column),
        "splines": partial(fit_additive, rows, curved=every_column),
        "boosted trees": partial(fit_boosted, rows),
        "random trees": partial(fit_forest, rows),
    }
    learners = {}
    stop = Event()
    # The network is too small to use several cores, so it trains beside the trees.
    with thread_pool(1) as pool:
        try:
            if "network" in names:
                fits["network"] = pool.submit(fit_network, rows, coverage, stop).result
            for name in names:
                learners[name] = fits[name]()
                advance()
        finally:
            stop.set()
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
