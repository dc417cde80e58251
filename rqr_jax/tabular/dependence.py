"""Which rows belong together: duplicates, the rows of one subject, and rows that are ordered in time."""

import re
import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.checks import FitWarning
from rqr_jax.data.columns import as_days, as_numbers, has_id_name, holds_dates, is_whole
from rqr_jax.inference.pilot.least_squares import LeastSquares
from rqr_jax.tabular.division import fewest_rows
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.subjects import SubjectMeans, subject_keys

_SUBJECT_NAME = r"(?i)(subject|subj|patient|participant|person|individual|customer|client|user|member|account|cluster)"
_FEWEST_SUBJECTS = 15
_LEAST_REPEATED_SHARE = 0.1
# A column whose name says nothing is an identifier only if its many values have a few rows each, and matter.
_FEWEST_UNNAMED_SUBJECTS = 25
_MOST_UNNAMED_ROWS = 50
_UNNAMED_REPEATED_SHARE = 0.9
_LEAST_CORRELATION = 0.1
_LEAST_STANDARD_ERRORS = 5.0
_MOST_REGRESSED_COLUMNS = 200
# Identical rows are duplicates if they are this many times as common as chance would make them.
_BEYOND_CHANCE = 5.0
# Fewer distinct rows, or more copies of each, are the cells of a design, which new rows will fall into again.
_FEWEST_DISTINCT_ROWS = 25
_MOST_COPIES = 20


def _pairs(values: pd.Series) -> float:
    """How many pairs of rows are alike."""
    counts = values.value_counts(dropna=False).to_numpy(float)
    return float(counts @ (counts - 1) / 2)


def duplicates(table: pd.DataFrame, y: Floats) -> Indices:
    """A number for each row, which its copies share. Rows that are alike by chance are no copies."""
    alone = np.arange(len(y))
    # A row's own number or label would hide its copies.
    names = [name for name, column in table.items() if not _is_row_label(name, column)]
    if not names:
        return alone
    covariates = pd.util.hash_pandas_object(table[names], index=False)
    if covariates.is_unique or covariates.nunique() < max(_FEWEST_DISTINCT_ROWS, len(y) / _MOST_COPIES):
        return alone
    whole = pd.util.hash_pandas_object(pd.DataFrame({"covariates": covariates.to_numpy(), "y": y}), index=False)
    all_pairs = len(y) * (len(y) - 1) / 2
    tie = _pairs(pd.Series(y)) / all_pairs
    by_chance = all_pairs * tie * np.prod([_pairs(table[name]) / all_pairs for name in names])
    alike = _pairs(whole)
    if alike > _BEYOND_CHANCE * by_chance and alike > (1 + tie) / 2 * _pairs(covariates):
        return np.asarray(pd.factorize(whole)[0])
    return alone


def _is_row_label(name: str, column: pd.Series) -> bool:
    return (column.dtype.kind == "O" or has_id_name(name)) and column.is_unique and not holds_dates(column)


def is_subject_name(name: str) -> bool:
    return has_id_name(name) or bool(re.fullmatch(rf"{_SUBJECT_NAME}([\W_]?(code|key|name|num|number))?", name))


def _linear_residuals(table: pd.DataFrame, y: Floats) -> Floats:
    numbers = table.select_dtypes("number", exclude=["complex", "timedelta"]).iloc[:, :_MOST_REGRESSED_COLUMNS]
    X = numbers.astype(float).replace([-np.inf, np.inf], np.nan)
    line = LeastSquares(np.column_stack([np.ones(len(y)), X.fillna(X.median()).fillna(0)]))
    return y - line.values(line.fit(y).coefficients)


def _acts_as_identifier(column: pd.Series, residuals: Floats) -> bool:
    """Whether its values' rows are alike, while those of neighbouring numbers are not."""
    seen = column.notna().to_numpy()
    codes, _ = pd.factorize(column[seen], sort=is_whole(column))
    subjects = SubjectMeans.of(codes, pd.Series(residuals[seen]).rank().to_numpy())
    between = subjects.between
    if is_whole(column):
        # A covariate's smooth effect cancels between neighbours.
        sampling = 1 / subjects.counts[1:] + 1 / subjects.counts[:-1]
        between = np.average(np.diff(subjects.means) ** 2 - subjects.within * sampling, weights=sampling**-2) / 2
    error = (subjects.counts @ (subjects.counts - 1) / 2 + 1) ** -0.5
    return between / (subjects.between + subjects.within) > max(_LEAST_CORRELATION, _LEAST_STANDARD_ERRORS * error)


def _identifier(table: pd.DataFrame, y: Floats) -> str | None:
    """Of the columns that could be one, that with the most values. A telling name comes first."""
    named = {}
    unnamed = {}
    for name, column in table.items():
        if not (column.dtype.kind == "O" or is_whole(column)):
            continue
        counts = column.value_counts()
        counts = counts[counts > 0]
        repeated = counts[counts > 1].sum() / max(len(y), 1)
        are_many = len(counts) >= max(_FEWEST_UNNAMED_SUBJECTS, len(y) / _MOST_UNNAMED_ROWS)
        if is_subject_name(name) and len(counts) >= _FEWEST_SUBJECTS and repeated >= _LEAST_REPEATED_SHARE:
            named[name] = len(counts)
        elif are_many and repeated >= _UNNAMED_REPEATED_SHARE:
            unnamed[name] = len(counts)
    if unnamed and not named:
        residuals = _linear_residuals(table, y)
        candidates = (name for name in unnamed if _acts_as_identifier(table[name], residuals))
        named = {name: unnamed[name] for name in candidates if not holds_dates(table[name])}
    return max(named, key=named.__getitem__, default=None)


def times_of(column: pd.Series) -> Floats:
    return (as_days if holds_dates(column) else as_numbers)(str(column.name), column)


def _time_column(table: pd.DataFrame) -> str | None:
    """The column of dates that runs latest, since any others are likely to be of births or beginnings."""
    dated = (name for name, column in table.items() if holds_dates(column) and column.notna().any())
    latest = {name: np.nanmax(times_of(table[name])) for name in dated}
    return max(latest, key=latest.__getitem__, default=None)


class Dependence(NamedTuple):
    """Rows with the same number in ``copies`` are duplicates. ``clusters`` also joins each subject's rows."""

    copies: Indices
    clusters: Indices
    identifier: str | None
    time: str | None

    @classmethod
    def under(
        cls, table: pd.DataFrame, y: Floats, settings: TableSettings, identifier: str | None, time: str | None
    ) -> Self:
        copies = np.arange(len(y)) if settings.clusters is False or len(y) < 2 else duplicates(table, y)
        clusters = copies
        if identifier is not None:
            keys = subject_keys(table[identifier])
            clusters, _ = pd.factorize(np.where(keys < 0, -1 - copies, keys))
        return cls(copies=copies, clusters=clusters, identifier=identifier, time=time)

    @classmethod
    def find(cls, table: pd.DataFrame, y: Floats, settings: TableSettings) -> Self:
        """For rows that all have a response."""
        time = _time_column(table) if settings.time is None else settings.time or None
        if settings.clusters is not None:
            return cls.under(table, y, settings, settings.clusters or None, time)
        others = table.drop(columns=[name for name in (time, settings.groups) if name is not None])
        found = cls.under(table, y, settings, _identifier(others, y), time)
        needed = fewest_rows(max(settings.coverages), settings.tails, bool(settings.calibrate))
        if found.identifier is None or (subjects := found.clusters.max() + 1) >= needed:
            return found
        warnings.warn(
            f"Column {found.identifier!r} looks like an identifier, but its {subjects} values are too few to calibrate "
            f"for new ones, which needs {needed}. The coverage holds only for those that were seen.",
            FitWarning,
            stacklevel=4,
        )
        return found._replace(clusters=found.copies, identifier=None)
