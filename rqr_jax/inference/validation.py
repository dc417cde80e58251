"""Judge posteriors on held-out rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rqr_jax.calibration.metrics import interval_scores, rqr_losses
from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.splits import SplitRequest, Splits
from rqr_jax.inference.summary import member_index

_FIGURES = ["coverage", "width", "rqr_loss", "interval_score"]


def _held_out_figures(posterior: Posterior, splits: Splits) -> Floats:
    """(members, figures, judged rows), with one fold's rows after another's."""
    refits = posterior._refitted(splits.training)
    rows = [np.flatnonzero(judged) for judged in splits.judged]
    ends = np.concatenate([refit._predicted_at(some) for refit, some in zip(refits, rows, strict=True)], axis=1)
    lower, upper = np.moveaxis(ends, -1, 0)
    y = posterior.targets.y[np.concatenate(rows)]
    figures = {
        "coverage": (lower <= y) & (y <= upper),
        "width": upper - lower,
        "rqr_loss": rqr_losses(y, ends.mT, posterior.coverage),
        "interval_score": interval_scores(y, lower, upper, posterior.coverage),
    }
    return np.stack([figures[name] for name in _FIGURES], axis=1)


def cross_validation_table(posterior: Posterior, request: SplitRequest) -> pd.DataFrame:
    splits = request.splits(~np.isnan(posterior._counted_responses()), posterior._is_series)
    table = pd.DataFrame(_held_out_figures(posterior, splits).mean(-1), member_index(posterior.targets), _FIGURES)
    return table.assign(rows=int(splits.judged.sum()))


def _standard_errors(values: Floats, cluster: Indices) -> Floats:
    """Of the means along the last axis, whose entries are independent from one cluster to another."""
    centred = (values - values.mean(-1, keepdims=True)).reshape(-1, len(cluster))
    totals = pd.DataFrame(centred.T).groupby(cluster).sum()
    return (np.sqrt(len(totals) * totals.var()) / len(cluster)).to_numpy().reshape(values.shape[:-1])


class _Entry(NamedTuple):
    model: str
    tilt: float
    rate: float


def _entries(name: str, posterior: Posterior) -> list[_Entry]:
    members = member_index(posterior.targets).to_frame().reindex(columns=["tilt", "rate"])
    return [_Entry(model=name, tilt=member.tilt, rate=member.rate) for member in members.itertuples()]


def _check_comparable(posteriors: Mapping[str, Posterior]) -> None:
    if not isinstance(posteriors, Mapping) or not posteriors:
        raise ValueError(f"compare needs posteriors by name, such as {{'linear': a, 'smooth': b}}; got {posteriors!r}.")
    first_name, first = next(iter(posteriors.items()))
    for name, posterior in posteriors.items():
        if not isinstance(posterior, Posterior):
            raise ValueError(f"{name!r} must be a posterior; got {posterior!r}.")
        if posterior.coverage != first.coverage:
            raise ValueError(f"{first_name!r} has coverage {first.coverage:g} and {name!r} {posterior.coverage:g}.")
        if not np.array_equal(posterior._counted_responses(), first._counted_responses(), equal_nan=True):
            raise ValueError(f"{first_name!r} and {name!r} were fitted to different responses, or in another order.")


def compare(
    posteriors: Mapping[str, Posterior],
    folds: int | ArrayLike = 5,
    clusters: ArrayLike | None = None,
    *,
    origins: int | ArrayLike | None = None,
    horizon: int = 1,
    seed: int = 0,
) -> pd.DataFrame:
    """`Posterior.cross_validate` for several posteriors of the same responses, on the same folds.

    There is one row for each posterior, or for each member of a grid, and the best interval score comes first. Each
    figure also has its ``_difference`` from that first row's, and the standard ``_error`` of that difference.

    >>> import rqr_jax as rqr
    >>> x = np.linspace(0, 1, 200)
    >>> y = 5 * x + np.random.default_rng(0).normal(size=200)
    >>> fits = {name: rqr.sample_static(np.vander(x, size), y) for name, size in [("flat", 1), ("line", 2)]}
    >>> list(compare(fits).index)
    ['line', 'flat']
    """
    _check_comparable(posteriors)
    for posterior in posteriors.values():
        clusters = posterior._clusters(clusters)
    request = SplitRequest(folds=folds, clusters=clusters, origins=origins, horizon=horizon, seed=seed)
    observed = ~np.isnan(next(iter(posteriors.values()))._counted_responses())
    splits = request.splits(observed, all(posterior._is_series for posterior in posteriors.values()))
    figures = np.concatenate([_held_out_figures(posterior, splits) for posterior in posteriors.values()])
    means = figures.mean(-1)
    differences = figures - figures[np.argmin(means[:, _FIGURES.index("interval_score")])]
    fold, row = np.nonzero(splits.judged)
    errors = _standard_errors(differences, fold if splits.cluster is None else splits.cluster[row])

    table = pd.DataFrame([entry for item in posteriors.items() for entry in _entries(*item)])
    table = table.dropna(axis="columns", how="all")
    table[_FIGURES] = means
    for index, name in enumerate(_FIGURES):
        table[f"{name}_difference"] = differences[:, index].mean(-1)
        table[f"{name}_error"] = errors[:, index]
    return table.set_index("model").sort_values("interval_score", kind="stable")
