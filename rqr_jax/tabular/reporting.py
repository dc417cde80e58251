"""Gather what a report on a table model needs: each method's ends, the parts of the rows, and their clusters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import check_choice
from rqr_jax.data.columns import NumberColumn, labels
from rqr_jax.reports.comparison import Report, compare
from rqr_jax.reports.peers import PeerRows, peer_intervals
from rqr_jax.reports.subgroups import Subgroups, by_period, by_values
from rqr_jax.tabular.dependence import Dependence
from rqr_jax.tabular.model import TableModel

OURS = "MT-RQR (ours)"
_ROUND_OFF = 1e-9


def _as_ours(model: TableModel, ends: Floats, y: Floats) -> Floats:
    """A peer's ends with our slack for round-off, our trimming and our open side. Crossed ends stay crossed."""
    lower, upper = np.sort(ends, axis=0)
    slack = _ROUND_OFF * (upper - lower + np.std(y))
    trimmed = model.support.trim(lower - slack, upper + slack, centre=(lower + upper) / 2)
    if model.settings.side == "both":
        return np.where(ends[0] > ends[1], trimmed[::-1], trimmed)
    return np.where(
        [[model.settings.side == "upper"], [model.settings.side == "lower"]], [[-np.inf], [np.inf]], trimmed
    )


def _subgroups(
    model: TableModel, table: pd.DataFrame, given: pd.DataFrame, by: str | Sequence[str] | None
) -> Subgroups:
    """``table`` has the fitted columns, and ``given`` may have others."""
    used = {column.name: column for column in model.encoder.columns if column.names}

    def values(name: str) -> Floats | pd.Categorical:
        if name in used:
            return used[name].readable(table[name])
        column = (table if name in table else given)[name]
        return column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "iuf" else labels(column)

    if by is None:
        names = list(dict.fromkeys([*filter(None, [model.settings.groups]), *used]))
    else:
        choices = dict.fromkeys([*table, *given])
        names = [check_choice("by", name, choices) for name in ([by] if isinstance(by, str) else by)]
    periods = {}
    if model.timeline is not None and isinstance(time := used[model.timeline.column], NumberColumn):
        periods = by_period(time.readable(table[time.name]), time.is_date)
    groups = by_values({name: values(name) for name in names}, is_searched=by is None)
    return Subgroups(groups=groups, periods=periods, is_searched=by is None)


def report_on(
    model: TableModel,
    given: pd.DataFrame,
    named: bool,
    y: Floats,
    coverage: float | None,
    by: str | Sequence[str] | None,
    peer_rows: PeerRows | None,
    penalty: float,
) -> Report:
    table = model.encoder.matched(given, named)
    settings = model.settings
    target = settings.coverages[0] if coverage is None else coverage
    if target not in settings.coverages:
        raise ValueError(f"coverage must be one of the fitted {settings.coverages}; got {coverage!r}.")
    parts = _subgroups(model, table, given, by)
    ends = {OURS: model.intervals(table)[:, settings.coverages.index(target)].T}
    if peer_rows is not None:
        peers = peer_intervals(peer_rows, model.encoder.quiet_design(table), settings.readout_coverage(target), penalty)
        ends |= {name: _as_ours(model, pair, peer_rows.y) for name, pair in peers.items()}
    clusters = Dependence.under(table, y, settings, model.identifier, time=None).clusters
    were_fitted = model.fitted_rows is not None and model.fitted_rows.are_among(model.encoder, table, y)
    return compare(y, ends, target, parts, clusters, were_fitted)
