"""From a table's columns to a design matrix, learned once and then frozen."""

import re
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from rqr_jax.core.checks import FitWarning, Floats, check_size
from rqr_jax.inference.archive import storable

# A root can fit a few rows freely, and under a tilt it then runs away, so rarer levels are pooled.
FEWEST_LEVEL_ROWS = 5
MOST_LEVELS = 100
MOST_ENCODED_COLUMNS = 2000
MISSING_LEVEL = "(missing)"
_MOST_CODES = 20

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_KINDS = {"datetime64", "datetime", "date"}


def _warn(message: str) -> None:
    warnings.warn(message, FitWarning, stacklevel=2)


def as_numbers(name: str, column: pd.Series, is_date: bool = False) -> Floats:
    """Floats with NaN for a gap. Dates count days."""
    if is_date:
        stamps = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
        parsed = (stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    elif column.dtype.kind == "m":
        parsed = column / pd.Timedelta(days=1)
    else:
        parsed = pd.to_numeric(column, errors="coerce")
    values = parsed.to_numpy(float, na_value=np.nan)
    if len(bad := np.flatnonzero(np.isinf(values) | (np.isnan(values) & column.notna().to_numpy()))):
        raise ValueError(
            f"Column {name!r} holds {'dates' if is_date else 'finite numbers'}, but has "
            f"{str(column.iloc[bad[0]])!r} at row {column.index[bad[0]]}. Correct it, or leave it empty."
        )
    return values


def _label(value: Any) -> str:
    # A gap turns a column of whole numbers into floats, which must not rename its levels.
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(value))


def labels(column: pd.Series) -> pd.Categorical:
    codes, values = pd.factorize(column)
    return pd.Categorical([*map(_label, values), MISSING_LEVEL]).take(codes)


@storable
@dataclass(frozen=True)
class NumberColumn:
    """As it is, with a gap set to the median ``centre`` and, if gaps were common in the fit, flagged by a column."""

    name: str
    is_date: bool
    centre: float
    had_gaps: bool
    flags_gaps: bool

    @classmethod
    def fit(cls, name: str, column: pd.Series, learning: np.ndarray, is_date: bool) -> Self:
        values = as_numbers(name, column, is_date)
        known = values[learning][~np.isnan(values[learning])]
        centre = float(np.median(known)) if len(known) else 0.0
        return cls(
            name,
            is_date,
            centre,
            bool(np.isnan(values).any()),
            len(learning) - len(known) >= FEWEST_LEVEL_ROWS,
        )

    @property
    def kind(self) -> str:
        return "dates" if self.is_date else "numbers"

    @property
    def names(self) -> list[str]:
        return [self.name, f"{self.name}={MISSING_LEVEL}"][: 1 + self.flags_gaps]

    def readable(self, column: pd.Series) -> Floats:
        return as_numbers(self.name, column, self.is_date)

    def encode(self, column: pd.Series) -> Floats:
        values = as_numbers(self.name, column, self.is_date)
        gaps = np.isnan(values)
        if gaps.any() and not self.had_gaps:
            _warn(
                f"Column {self.name!r} is missing in {gaps.sum():,} row(s) and never was in the fit. Its "
                "median is used, and those rows' intervals may be too narrow."
            )
        return np.column_stack([np.where(gaps, self.centre, values), gaps])[:, : 1 + self.flags_gaps]


@storable
@dataclass(frozen=True)
class CategoryColumn:
    """An indicator for each common level, less its share, so that any other value acts as the average."""

    name: str
    levels: tuple[str, ...]
    shares: Floats
    seen: tuple[str, ...]

    @classmethod
    def fit(cls, name: str, column: pd.Series, learning: np.ndarray) -> Self:
        values = labels(column)
        counts = values[learning].value_counts().sort_values(ascending=False, kind="stable")
        common = counts[counts >= FEWEST_LEVEL_ROWS].iloc[:MOST_LEVELS].sort_index()
        if not common.index.drop(MISSING_LEVEL, errors="ignore").size:
            _warn(f"Column {name!r} is not used: none of its values recurs in {FEWEST_LEVEL_ROWS} fitted rows.")
            return cls(name, (), np.zeros(0), ())
        return cls(name, tuple(common.index), common.to_numpy() / common.sum(), tuple(sorted(values.unique())))

    @property
    def kind(self) -> str:
        return "categories" if self.levels else "not used"

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def readable(self, column: pd.Series) -> pd.Categorical:
        return labels(column)

    def encode(self, column: pd.Series) -> Floats:
        values = labels(column)
        if new := sorted(set(values.unique()) - set(self.seen)):
            _warn(f"Column {self.name!r} has {len(new):,} new category value(s), such as {new[0]!r}, taken as average.")
        codes = values.set_categories(self.levels).codes[:, None]
        return np.where(codes >= 0, (codes == np.arange(len(self.levels))) - self.shares, 0.0)


def _is_numbers_as_text(column: pd.Series) -> bool:
    """Mostly numbers, with some stray words; or all numbers, and too varied to be codes."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    counts = column.value_counts(sort=False)
    numbers = pd.Series(pd.to_numeric(counts.index.to_numpy(object), errors="coerce"))
    is_varied = numbers.nunique() > _MOST_CODES
    if numbers.notna().all():
        return bool(is_varied and (numbers % 1).any())
    return bool(np.average(numbers.notna(), weights=counts) >= (0.5 if is_varied else 0.9))


def _is_id(name: str, column: pd.Series) -> bool:
    """Rows are often numbered in the response's order, which a model would learn and new rows would not follow."""
    is_named_so = re.search(r"(?i:(^|[\W_])id|^(index|idx|key|row|no\.?|#|unnamed: \d+|column 1))$|[a-z]I[Dd]$", name)
    return bool(is_named_so and column.is_unique and column.dtype.kind in "iuf" and not (column % 1).any())


def _fit_column(name: str, column: pd.Series, learning: np.ndarray) -> NumberColumn | CategoryColumn:
    kind = "empty" if column.isna().all() else pd.api.types.infer_dtype(column)
    if kind == "complex":
        raise ValueError(f"Column {name!r} holds complex numbers, which are not supported.")
    if len(column) > _MOST_CODES and _is_id(name, column):
        _warn(f"Column {name!r} is not used: it looks like an id. If it is a real covariate, rename it.")
        return CategoryColumn(name, (), np.zeros(0), ())
    if kind in _NUMBER_KINDS | _DATE_KINDS or column.dtype.kind == "m" or _is_numbers_as_text(column):
        return NumberColumn.fit(name, column, learning, kind in _DATE_KINDS)
    return CategoryColumn.fit(name, column, learning)


def _check_width(columns: int) -> None:
    if columns > MOST_ENCODED_COLUMNS:
        raise ValueError(
            f"Once encoded, the table has {columns:,} columns or more, and the limit is {MOST_ENCODED_COLUMNS:,}."
        )


@storable
@dataclass(frozen=True)
class Encoder:
    columns: tuple[NumberColumn | CategoryColumn, ...]
    named: bool

    @classmethod
    def fit(cls, frame: pd.DataFrame, named: bool, learning: np.ndarray) -> Self:
        """Only the rows ``learning`` shape the encoding; the rest are just checked."""
        _check_width(frame.shape[1])
        encoder = cls(tuple(_fit_column(name, frame[name], learning) for name in frame), named)
        _check_width(encoder.width - 1)
        what = f"Once encoded, {len(learning):,} rows × {encoder.width - 1:,} columns"
        check_size(what, 8 * len(learning) * encoder.width, "Fit a sample of the rows, or leave out some columns.")
        return encoder

    @property
    def inputs(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def width(self) -> int:
        return 1 + sum(len(column.names) for column in self.columns)

    def matched(self, frame: pd.DataFrame, named: bool) -> pd.DataFrame:
        """The fitted columns, in their order. They match by name if both tables have names."""
        if not (named and self.named):
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but IntervalRegressor is expecting {len(self.columns)} "
                    "features as input."
                )
            return frame.set_axis(self.inputs, axis=1)
        if absent := [column.name for column in self.columns if column.names and column.name not in frame]:
            raise ValueError(f"The data lack the fitted column(s) {', '.join(map(repr, absent))}.")
        return frame.reindex(columns=self.inputs)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """An intercept, then each column's encoding."""
        design, names = np.ones((len(frame), self.width)), ["intercept"]
        for column in (column for column in self.columns if column.names):
            design[:, len(names) : len(names) + len(column.names)] = column.encode(frame[column.name])
            names += column.names
        return pd.DataFrame(design, columns=names, copy=False)
