"""Which rows each fold is fitted to, and which it is judged on."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Indices, Mask
from rqr_jax.core.checks import check_count
from rqr_jax.inference.pilot.line import FEWEST_ROWS

MOST_FOLDS = 500


class Splits(NamedTuple):
    """``training`` and ``judged`` are (folds, rows). Rows of one ``cluster`` are not independent of each other."""

    training: Mask
    judged: Mask
    cluster: Indices | None  # None if the rows of a fold are the cluster.


def _codes(name: str, labels: ArrayLike, rows: int) -> Indices:
    values = np.asarray(labels)
    if isinstance(labels, str):
        raise ValueError(
            f"{name} is {labels!r}, and only the clusters of a formula's own column go by name. Pass one label per row."
        )
    if values.shape != (rows,):
        raise ValueError(f"{name} must have one label per row ({rows}); got shape {values.shape}.")
    codes, _ = pd.factorize(values)
    if (codes < 0).any():
        raise ValueError(f"{name} has a missing label at position {np.argmin(codes)}.")
    return codes


def _check_folds(count: int) -> int:
    if count > MOST_FOLDS:
        raise ValueError(f"That makes {count:,} folds, and the limit is {MOST_FOLDS}.")
    return count


def _checked(splits: Splits) -> Splits:
    if (fewest := splits.training.sum(1).min()) < FEWEST_ROWS:
        raise ValueError(f"Every fold needs {FEWEST_ROWS} rows to fit, and one has {fewest}.")
    if not splits.judged.any():
        raise ValueError("No held-out row has a response to judge the intervals by.")
    return splits


def _fold_splits(observed: Mask, folds: int | ArrayLike, clusters: ArrayLike | None, seed: int) -> Splits:
    """``folds`` is their number, among which the clusters are dealt at random, or each row's own."""
    rows = len(observed)
    cluster = np.arange(rows) if clusters is None else _codes("clusters", clusters, rows)
    names, place = np.unique(cluster[observed], return_inverse=True)
    if np.ndim(folds):
        fold = _codes("folds", folds, rows)[observed]
        if len(np.unique(np.c_[place, fold], axis=0)) > len(names):
            raise ValueError("These folds split a cluster. Give all its rows one fold, or pass a number of folds.")
    else:
        if (count := check_count("folds", folds, least=2)) > len(names):
            raise ValueError(f"folds is {count}, and there are only {len(names)} rows or clusters to hold out.")
        fold = np.random.default_rng(check_count("seed", seed, least=0)).permutation(len(names))[place] % count
    labels = np.unique(fold)
    judged = np.zeros((_check_folds(len(labels)), rows), bool)
    judged[:, observed] = fold == labels[:, None]
    return _checked(Splits(training=observed & ~judged, judged=judged, cluster=cluster))


def _origin_splits(observed: Mask, origins: int | ArrayLike, horizon: int) -> Splits:
    """Each fold is fitted to the rows before its origin, and judged on the next ``horizon``.

    ``origins`` are row numbers, or how many of them to spread over the second half of the series.
    """
    rows = len(observed)
    horizon = check_count("horizon", horizon)
    if np.ndim(origins):
        firsts = np.array([check_count("An origin", origin) for origin in np.asarray(origins, object)], int)
        if not len(firsts) or firsts.max() >= rows:
            raise ValueError(f"origins must be row numbers below {rows}; got {origins!r}.")
    else:
        count = _check_folds(check_count("origins", origins))
        firsts = np.linspace(max(rows - horizon, rows // 2), rows // 2, count).round().astype(int)
    firsts = np.unique(firsts)
    _check_folds(len(firsts))
    ahead = np.arange(rows) - firsts[:, None]
    judged = observed & (ahead >= 0) & (ahead < horizon)
    return _checked(Splits(training=observed & (ahead < 0), judged=judged, cluster=None))


class SplitRequest(NamedTuple):
    """The arguments of `Posterior.cross_validate`."""

    folds: int | ArrayLike
    clusters: ArrayLike | None
    origins: int | ArrayLike | None
    horizon: int
    seed: int

    def splits(self, observed: Mask, is_series: bool) -> Splits:
        if self.origins is None:
            if self.horizon != 1:
                raise ValueError("horizon is for forecasts from rolling origins. Pass origins= too.")
            return _fold_splits(observed, self.folds, self.clusters, self.seed)
        if not is_series:
            raise ValueError("origins is for dynamic roots. For static ones, pass each row's fold as folds=.")
        if self.clusters is not None:
            raise ValueError("Pass clusters or origins, not both.")
        return _origin_splits(observed, self.origins, self.horizon)
