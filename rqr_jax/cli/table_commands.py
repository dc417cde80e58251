"""What ``rqr fit`` and ``rqr compare`` do, once their options are parsed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.cli import tables
from rqr_jax.cli.holding_out import held_out
from rqr_jax.cli.model_commands import LabelledTable, ends_of, read_labelled
from rqr_jax.cli.options import as_coverage, as_tilt
from rqr_jax.cli.writer import publish
from rqr_jax.data.columns import NumberColumn, as_numbers
from rqr_jax.reports.output import plain
from rqr_jax.tabular.readout.band import BandReadout
from rqr_jax.tabular.regressor import IntervalRegressor

_SHOWN_ROWS = 5


class TableJob(NamedTuple):
    target: str
    coverages: list[float]
    tilt: str
    features: str
    groups: str | None
    clusters: str | None
    time: str | None
    side: str
    categories: list[str]
    ignored: list[str]
    test: Path | None
    test_share: float
    by: list[str] | None
    seed: int


class _Fitted(NamedTuple):
    """A model, rows that it did not see, and words for where those came from."""

    model: IntervalRegressor
    test: LabelledTable
    origin: str


def _fitted(source: tables.Source, job: TableJob) -> _Fitted:
    text = source.cells()
    target = tables.find_column(text, job.target)
    groups, clusters, time = (name and tables.find_column(text, name) for name in (job.groups, job.clusters, job.time))
    ignored = [tables.find_column(text, name) for name in job.ignored]
    categories = [groups, clusters, *(tables.find_column(text, name) for name in job.categories)]
    by = job.by and [tables.find_column(text, name) for name in job.by]
    test_source = None if job.test is None else source._replace(path=job.test)
    test_text = None if test_source is None else test_source.cells()
    tables.refuse_totals(text, target, source)
    text = text.drop(columns=[name for name in ignored if name != target and name not in (by or ())])
    table = tables.interpret(text, source, [name for name in text if name in categories and name != target])
    X = table.drop(columns=[target, *ignored], errors="ignore")
    y = pd.Series(as_numbers(target, table[target]), table.index, name=target)
    model = IntervalRegressor(
        as_coverage(job.coverages),
        tilt=as_tilt(job.tilt),
        features=job.features,
        groups=groups,
        clusters=clusters,
        time=time,
        side=job.side,
        random_state=job.seed,
    )
    if test_source is not None:
        test = read_labelled(model.fit(X, y), test_text, test_source, target, by)
        return _Fitted(model=model, test=test, origin=f"to test, in {job.test}")
    held = held_out(X, y, model, job.test_share)
    test = LabelledTable(X=table.loc[held.rows].drop(columns=target), y=y[held.rows], by=by)
    return _Fitted(model=model.fit(X.drop(held.rows), y.drop(held.rows)), test=test, origin=held.origin)


def _describe(fitted: _Fitted) -> str:
    model = fitted.model
    counts = model.fitted_.row_counts
    if model.calibration_ == "cross":
        rows = [f"{counts.fitted:,} fitted and cross-calibrated"]
    else:
        rows = [f"{counts.fitted:,} fitted", f"{counts.calibrating:,} calibrating"]
    rows.append(f"{len(fitted.test.y):,} {fitted.origin}")
    left_out = {"without a response": counts.missing, "far from all the others": counts.wild}
    rows += [f"{count:,} left out {reason}" for reason, count in left_out.items() if count]
    kinds: dict[str, list[str]] = {}
    for column in model.fitted_.encoder.columns:
        kinds.setdefault("identifier" if column.name == model.clusters_ else column.kind, []).append(column.name)
        if isinstance(column, NumberColumn) and column.had_gaps:
            kinds.setdefault("gaps filled", []).append(column.name)
    if model.time_ is not None:
        kinds["forward in"] = [model.time_]
    kind = "intervals" if model.side == "both" else f"{model.side} bounds"
    levels = " and ".join(f"{100 * level:g}%" for level in np.ravel(model.coverage))
    readouts = [level.readout for level in model.fitted_.levels]
    tilts = ", ".join(
        "none, as a symmetric band is narrowest" if isinstance(readout, BandReadout) else f"{readout.tilt:.4g}"
        for readout in readouts
    )
    placement = f"{model.tilt}: " if isinstance(model.tilt, str) else ""
    return "\n".join([
        f"Calibrated {levels} {kind} for {fitted.test.y.name}\n",
        f"Rows            {', '.join(rows)}",
        *(f"{kind.capitalize():<16}{', '.join(names)}" for kind, names in kinds.items()),
        f"Mean            {', '.join(f'{weight:.0%} {name}' for name, weight in model.blend_.items())}",
        *[f"Tilt            {placement}{tilts}"] * (model.side == "both"),
    ])  # fmt: skip


def fit(source: tables.Source, job: TableJob, output: Path | None) -> None:
    source.protect(output, other_input=job.test)
    fitted = _fitted(source, job)
    model = fitted.model
    X, y, by = fitted.test
    shown = ends_of(model, X[:_SHOWN_ROWS]).assign(actual=y).reset_index(names="row")
    sections = [
        _describe(fitted),
        *(str(model.report(X, y, by=by, peers=False, coverage=level)) for level in job.coverages),
        shown.to_string(index=False, float_format="{:.6g}".format),
    ]
    if output is not None:
        model.save(output)
    sections.append(f"Saved to {output}" if output else "Not saved: pass -o model.rqr to keep the model.")
    print(plain("\n\n".join(sections)))


def compare(source: tables.Source, job: TableJob, penalty: float, html: Path | None, json: Path | None) -> None:
    source.protect(html, json, other_input=job.test)
    fitted = _fitted(source, job)
    X, y, by = fitted.test
    publish(_describe(fitted), fitted.model.report(X, y, by=by, penalty=penalty), html, json)
