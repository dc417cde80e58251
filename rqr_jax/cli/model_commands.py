"""What ``rqr predict`` and ``rqr check`` do with a saved model."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rqr_jax.cli import tables
from rqr_jax.cli.writer import publish, write_csv
from rqr_jax.data.columns import CategoryColumn, as_numbers
from rqr_jax.data.frames import end_names
from rqr_jax.loading import load
from rqr_jax.reports.output import plain
from rqr_jax.tabular.regressor import IntervalRegressor


class CheckJob(NamedTuple):
    target: str | None
    by: list[str] | None
    recalibrated: Path | None  # Where to save it.
    html: Path | None
    json: Path | None


class LabelledTable(NamedTuple):
    """``X`` also has the columns to report ``by``."""

    X: pd.DataFrame
    y: pd.Series
    by: list[str] | None


def _loaded(path: Path, source: tables.Source, *outputs: Path | None) -> IntervalRegressor:
    source.protect(*outputs, other_input=path)
    model = load(path)
    if not isinstance(model, IntervalRegressor):
        raise ValueError(f"{path} holds a {type(model).__name__}. This command needs a model from 'rqr fit'.")
    return model


def _covariates(model: IntervalRegressor, text: pd.DataFrame, source: tables.Source) -> pd.DataFrame:
    """The fitted columns, under their fitted names. Without the identifier, every subject is a new one."""
    fitted = model.fitted_
    has_identifier = fitted.identifier is not None and fitted.identifier.lower() in text.columns.str.lower()
    needed = {fitted.settings.groups, fitted.identifier if has_identifier else None}
    columns = [column for column in fitted.encoder.columns if column.names or column.name in needed]
    used = text[[tables.find_column(text, column.name) for column in columns]]
    categories = [column.name for column in columns if isinstance(column, CategoryColumn)]
    table = tables.interpret(used.set_axis([column.name for column in columns], axis=1), source, categories)
    return table.reindex(text.index, columns=fitted.encoder.inputs)


def read_labelled(
    model: IntervalRegressor, text: pd.DataFrame, source: tables.Source, target: str, by: list[str] | None
) -> LabelledTable:
    target = tables.find_column(text, target)
    tables.refuse_totals(text, target, source)
    X = _covariates(model, text, source)
    fitted_names = {name.lower(): name for name in X if X[name].notna().any()}
    by = by and [fitted_names.get(name.lower()) or tables.find_column(text, name) for name in by]
    others = [name for name in by or () if name.lower() not in fitted_names]
    # Read beside the other columns, which may show the decimal mark.
    table = tables.interpret(
        text[[name for name in text if name.lower() in fitted_names or name in (target, *others)]], source
    )
    y = pd.Series(as_numbers(target, table[target]), table.index, name=target)
    return LabelledTable(X=X.assign(**{name: table[name] for name in others}), y=y, by=by)


def ends_of(model: IntervalRegressor, X: pd.DataFrame) -> pd.DataFrame:
    """A one-sided bound's infinite end is left out."""
    ends = pd.DataFrame(model.predict_interval(X).reshape(len(X), -1), X.index, end_names(model.coverage))
    return ends if model.side == "both" else ends.filter(like=model.side)


def predict(model_path: Path, source: tables.Source, output: Path | None) -> None:
    model = _loaded(model_path, source, output)
    text = source.cells()
    write_csv(text, ends_of(model, _covariates(model, text, source)), output)


def check(model_path: Path, source: tables.Source, job: CheckJob) -> None:
    model = _loaded(model_path, source, job.recalibrated, job.html, job.json)
    target = job.target or model.fitted_.target
    if target is None:
        raise ValueError(f"{model_path} does not record its response's name. Name that column with --target.")
    X, y, by = read_labelled(model, source.cells(), source, target, job.by)
    first, *others = (model.report(X, y, by=by, coverage=level) for level in model.fitted_.settings.coverages)
    publish(f"{model_path} on {source.path}", first, job.html, job.json)
    for report in others:
        print(f"\n{report}")
    if job.recalibrated is not None:
        model.recalibrate(X, y).save(job.recalibrated)
        print(plain(f"\nRecalibrated on these rows, and saved to {job.recalibrated}"))
