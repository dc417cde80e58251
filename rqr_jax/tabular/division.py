"""How the rows are divided, so that none both shapes an interval and calibrates it, and clusters stay whole."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.calibration import conformal
from rqr_jax.calibration.conformal import Tails, TooFewRowsError
from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.support import ATOM_SHARE

# More folds leave each learner more rows, and cost more.
FOLDS = 6
_QUICK_FOLDS = 4
_STRETCHES_PER_FOLD = 5
FEWEST_LEARNING_ROWS = 6
# The shares of the rows that calibrate. Learned features gain more from each row than linear ones do.
_LINEAR_SHARE = 0.25
_LEARNED_SHARE = 0.12
_ENOUGH_ROWS = 3000
# A small table gives more, up to where one fit's coverage varies by about 0.03.
_SMALL_TABLE_SHARE = 0.2
_STEADY_ROWS = 98
_HARMLESS_EXCESS = 0.002


class Division(NamedTuple):
    """Row numbers in a random order, and each learning row's fold."""

    learning: Indices
    fold: Indices
    calibrating: Indices


def fewest_rows(coverage: float, tails: Tails, calibrate: bool) -> int:
    return FEWEST_LEARNING_ROWS + (conformal.fewest_rows(coverage, tails) if calibrate else 0)


def calibration_mode(calibrate: bool | str, y: Floats) -> str:
    """One of "split", "cross" and "none".

    Cross-calibration scores other models than the one that predicts. If an end sits on an atom, that small shift loses
    the whole atom, so tied responses are always split.
    """
    if calibrate == "cross" and pd.Series(y).value_counts().max() < max(ATOM_SHARE * len(y), 3):
        return "cross"
    return "split" if calibrate else "none"


def _calibrating_count(clusters: int, settings: TableSettings, learns_mean: bool) -> int:
    """About the usual share. A nearby count is taken if the conformal rank then needs less rounding up."""
    fewest = conformal.fewest_rows(max(settings.coverages), settings.tails)
    count = math.floor(_LINEAR_SHARE * clusters)
    if learns_mean:
        count = min(math.floor(_LEARNED_SHARE * clusters), max(_ENOUGH_ROWS, clusters // 20))
        count = max(count, min(math.floor(_SMALL_TABLE_SHARE * clusters), _STEADY_ROWS))
    # With the fewest, the one worst score sets every width.
    steady = 2 * fewest + 1
    count = max(count, steady if clusters >= 3 * steady else fewest)

    def cost(rows: int) -> tuple[float, int]:
        excess = max(conformal.excess_coverage(rows, coverage, settings.tails) for coverage in settings.coverages)
        return max(excess, _HARMLESS_EXCESS), abs(rows - count)

    reach = min(count // 3, 50)
    return min(range(max(count - reach, fewest), min(count + reach, clusters - FEWEST_LEARNING_ROWS) + 1), key=cost)


def _calibrating_clusters(groups: Indices, settings: TableSettings, learns_mean: bool) -> Indices:
    """The first ones; and more from any group that has too few among those, but enough to spare."""
    count = _calibrating_count(len(groups), settings, learns_mean)
    fewest = conformal.fewest_rows(max(settings.coverages), settings.tails)
    by_group = pd.Series(groups).groupby(groups)
    is_needed = (by_group.cumcount() < fewest) & (by_group.transform("size") >= 2 * fewest + FEWEST_LEARNING_ROWS)
    return np.flatnonzero((np.arange(len(groups)) < count) | is_needed)


def divide(
    clusters: Indices,
    settings: TableSettings,
    mode: str,
    learns_mean: bool,
    rng: np.random.RandomState,
    groups: Indices | None = None,
    times: Floats | None = None,
) -> Division:
    """At random, so that sorted rows do no harm. With ``times``, each fold is a few whole stretches of time."""
    coverage = max(settings.coverages)
    rows = rng.permutation(len(clusters))
    _, firsts, codes = np.unique(clusters, return_index=True, return_inverse=True)
    # A large cluster must not come early more often than a small one.
    order = rows if len(firsts) == len(rows) else rng.permutation(len(firsts))
    needed = fewest_rows(coverage, settings.tails, mode != "none")
    if len(order) < needed:
        raise TooFewRowsError(
            f"Too few rows: coverage {coverage:g} needs at least {needed} rows with a response, "
            f"{FEWEST_LEARNING_ROWS} to fit and the rest to calibrate; got {len(rows)} sample(s)"
            + (f" in {len(order)} clusters, each of which counts as one row." if len(order) < len(rows) else ".")
        )
    if mode == "split":
        cluster_groups = np.zeros(len(order), int) if groups is None else groups[firsts[order]]
        order = np.delete(order, _calibrating_clusters(cluster_groups, settings, learns_mean))
    folds = np.full(len(firsts), -1)
    count = _QUICK_FOLDS if settings.features == "trees" else FOLDS
    if times is None:
        folds[order] = np.arange(len(order)) % count
    else:
        stretches = np.arange(len(order)) * min(count * _STRETCHES_PER_FOLD, len(order)) // len(order)
        folds[order[np.argsort(times[firsts[order]], kind="stable")]] = stretches % count
    fold = folds[codes[rows]]
    return Division(learning=rows[fold >= 0], fold=fold[fold >= 0], calibrating=rows[fold < 0])
