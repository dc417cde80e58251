"""The rows that a command keeps for its report: the latest ones, whole subjects, or rows at random."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.tabular.dependence import Dependence, times_of
from rqr_jax.tabular.division import fewest_rows
from rqr_jax.tabular.regressor import IntervalRegressor
from rqr_jax.tabular.settings import TableSettings


class HeldOut(NamedTuple):
    """The rows' labels, and words for how they were chosen."""

    rows: pd.Index
    origin: str


def _whole_clusters(clusters: Indices, share: float, needed: int, rng: np.random.Generator) -> Mask:
    distinct = rng.permutation(np.unique(clusters))
    count = np.clip(round(share * len(distinct)), 1, max(len(distinct) - needed, 1))
    return np.isin(clusters, distinct[:count])


def _latest(times: Floats, share: float, needed: int) -> Mask:
    """Rows of one time stay together. There are none if that would take far more than the share."""
    is_late = times > np.nanquantile(times, 1 - share, method="higher")
    is_late = is_late if is_late.any() else times == np.nanmax(times)
    return is_late & (is_late.mean() <= 2 * share and np.sum(~is_late) >= needed)


def held_out(X: pd.DataFrame, y: pd.Series, model: IntervalRegressor, share: float) -> HeldOut:
    """A column that the user named decides. With both an identifier and a time, each takes half of the share."""
    if not 0 < share < 1:
        raise ValueError(f"--test-share must lie strictly between 0 and 1; got {share:g}.")
    settings = TableSettings.checked(model, X.columns)
    y = y.dropna()
    needed = fewest_rows(max(settings.coverages), settings.tails, calibrate=True)
    if len(y) <= needed:
        raise ValueError(
            f"Too few rows: this coverage needs at least {needed + 1} rows with a value of {y.name!r}; got {len(y)}."
        )
    X = X.loc[y.index]
    dependence = Dependence.find(X, y.to_numpy(), settings)
    by_subject = dependence.identifier is not None and bool(settings.clusters or not settings.time)
    is_held = np.zeros(len(y), bool)
    kinds = []
    if dependence.time is not None and (settings.time or not settings.clusters):
        is_held = _latest(times_of(X[dependence.time]), share / (1 + by_subject), needed)
        kinds = [f"the latest by {dependence.time}"] * bool(is_held.any())
    rng = np.random.default_rng(settings.random_state)
    if by_subject or not kinds:
        is_held |= _whole_clusters(dependence.clusters, share / (1 + len(kinds)), needed, rng)
        kinds += [f"whole values of {dependence.identifier}"] * (dependence.identifier is not None)
    rows = y.index[rng.permutation(np.flatnonzero(is_held))]
    return HeldOut(rows=rows, origin="held out" + (f" ({' and '.join(kinds)})" if kinds else ""))
