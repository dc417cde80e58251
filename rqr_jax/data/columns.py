"""One column of a table: whether it is numbers, dates or categories, and its frozen encoding."""

import re
import warnings
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.checks import FitWarning
from rqr_jax.data.spelling.cells import Cells, stray
from rqr_jax.data.spelling.dates import is_day_first, look_like_dates, read_dates
from rqr_jax.data.spelling.numbers import Readings
from rqr_jax.storage.records import storable

# A root can fit a few rows freely, and under a tilt it then runs away, so rarer levels are pooled.
FEWEST_LEVEL_ROWS = 5
MOST_LEVELS = 100
MISSING_LEVEL = "(missing)"
_MOST_CODES = 20
# Up to this many cells are quicker to look up one by one than to factorize.
_FEW_CELLS = 16

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_KINDS = {"datetime64", "datetime", "date", "period"}
_ID_NAME = r"(?i:(^|[\W_])(id|no\.?|nr\.?|#)|^(index|idx|key|row|unnamed: \d+|column 1))$|[a-z]I[Dd]$"


def _warn(message: str) -> None:
    warnings.warn(message, FitWarning, stacklevel=2)


def _is_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer")


def _checked(name: str, kind: str, column: pd.Series, parsed: pd.Series) -> Floats:
    values = parsed.to_numpy(float, na_value=np.nan)
    if len(bad := np.flatnonzero(np.isinf(values) | (np.isnan(values) & column.notna().to_numpy()))):
        raise stray(name, kind, column.iloc[bad[0]], column.index[bad[0]])
    return values


def as_numbers(name: str, column: pd.Series, usual_mark: str | None = None) -> Floats:
    """Floats with NaN for a gap. Text that does not show its own decimal mark is read with the ``usual_mark``."""
    if _is_text(column):
        cells = Cells.of(column.rename(name))
        numbers = Readings(cells.distinct).numbers(None, {usual_mark} if usual_mark else set())
        column = cells.whole(numbers, "finite numbers")
    parsed = column / pd.Timedelta(days=1) if column.dtype.kind == "m" else pd.to_numeric(column, errors="coerce")
    return _checked(name, "finite numbers", column, parsed)


def as_days(name: str, column: pd.Series, usually_day_first: bool | None = None) -> Floats:
    """Days since 1970, with NaN for a gap. Text that does not show its own order is read in the usual one."""
    if _is_text(column):
        cells = Cells.of(column.rename(name))
        day_first = usually_day_first if is_day_first(cells.distinct) is None else None
        column = cells.whole(read_dates(cells.distinct, day_first), "dates")
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    stamps = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    return _checked(name, "dates", column, (stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))


def _label(value: object) -> str:
    # A gap turns a column of whole numbers into floats, which must not rename its levels.
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(value))


def _loosely(label: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", label.strip().casefold().replace("’", "'"))


def checksums(values: Iterable[str]) -> np.ndarray:
    """These are stored, so this function and `_loosely` are part of the saved format."""
    return np.array([zlib.crc32(_loosely(value).encode(errors="replace")) for value in values], np.uint32)


def labels(column: pd.Series) -> pd.Categorical:
    codes, values = pd.factorize(column)
    return pd.Categorical([*map(_label, values), MISSING_LEVEL]).take(codes)


def matched_labels(column: pd.Series, known: Collection[str]) -> pd.Categorical:
    """A value is taken for a ``known`` label that differs only in case, spaces or leading zeros."""
    values = labels(column)
    near = {_loosely(label): label for label in known}
    names = [value if value in known else near.get(_loosely(value), value) for value in values.categories]
    return pd.Categorical(names).take(values.codes)


@storable("number-column")
@dataclass(frozen=True)
class NumberColumn:
    """As it is, with a gap set to its ``median`` and, if gaps were common in the fit, flagged by a column."""

    name: str
    is_date: bool
    median: float
    had_gaps: bool
    flags_gaps: bool
    usual_range: tuple[float, float]  # The fitted range, and twice as much again on each side.
    # How the column was written, if the fit saw it as text. These settle later text that reads two ways.
    decimal_mark: str | None
    day_first: bool | None

    @classmethod
    def fit(cls, name: str, column: pd.Series, learning: Indices, is_date: bool) -> Self:
        text = Cells.of(column).distinct if _is_text(column) else None
        values = as_days(name, column) if is_date else as_numbers(name, column)
        seen = values[~np.isnan(values)]
        learned = values[learning][~np.isnan(values[learning])]
        median = float(np.median(learned)) if len(learned) else 0.0
        margin = np.ptp(seen) * (2 + 20 / len(seen)) if len(seen) else np.inf
        return cls(
            name=name,
            is_date=is_date,
            median=median,
            had_gaps=len(seen) < len(values),
            flags_gaps=len(learning) - len(learned) >= FEWEST_LEVEL_ROWS,
            usual_range=(float(seen.min(initial=median) - margin), float(seen.max(initial=median) + margin)),
            decimal_mark=None if text is None or is_date else Readings(text).mark or ".",
            day_first=is_day_first(text) if text is not None and is_date else None,
        )

    @property
    def kind(self) -> str:
        return "dates" if self.is_date else "numbers"

    @property
    def names(self) -> list[str]:
        return [self.name, f"{self.name}={MISSING_LEVEL}"][: 1 + self.flags_gaps]

    def readable(self, column: pd.Series) -> Floats:
        if self.is_date:
            return as_days(self.name, column, self.day_first)
        return as_numbers(self.name, column, self.decimal_mark)

    def warn_if_unusual(self, column: pd.Series, values: Floats) -> None:
        least, greatest = self.usual_range
        if len(far := np.flatnonzero((values < least) | (values > greatest))):
            _warn(
                f"Column {self.name!r} is far outside its fitted range in {len(far):,} row(s), such as "
                f"{column.iloc[far[0]]}. Check its units: those rows' intervals cannot be trusted."
            )
        if (gaps := np.isnan(values).sum()) and not self.had_gaps:
            _warn(f"Column {self.name!r} is missing in {gaps:,} row(s) and never was in the fit. Its median is used.")


@storable("category-column")
@dataclass(frozen=True)
class CategoryColumn:
    """An indicator for each common level, less its share, so that any other value acts as the average."""

    name: str
    levels: tuple[str, ...]
    shares: Floats
    seen: np.ndarray  # Checksums only, since the rare values may be names or notes.

    @classmethod
    def unused(cls, name: str) -> Self:
        return cls(name=name, levels=(), shares=np.zeros(0), seen=np.zeros(0))

    @classmethod
    def fit(cls, name: str, column: pd.Series, learning: Indices) -> Self:
        values = labels(column)
        counts = values[learning].value_counts().sort_values(ascending=False, kind="stable")
        common = counts[counts >= FEWEST_LEVEL_ROWS].iloc[:MOST_LEVELS].sort_index()
        if not common.index.drop(MISSING_LEVEL, errors="ignore").size:
            _warn(f"Column {name!r} is not used: none of its values recurs in {FEWEST_LEVEL_ROWS} fitted rows.")
            return cls.unused(name)
        seen = np.unique(checksums(values.unique()))
        return cls(name=name, levels=tuple(common.index), shares=common.to_numpy() / common.sum(), seen=seen)

    @property
    def kind(self) -> str:
        return "categories" if self.levels else "not used"

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def readable(self, column: pd.Series) -> pd.Categorical:
        return matched_labels(column, self.levels)

    @cached_property
    def _places(self) -> dict[object, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def places(self, column: pd.Series) -> Indices:
        """Each row's place among the levels, or −1."""
        codes, cells = (np.arange(len(column)), column) if len(column) <= _FEW_CELLS else pd.factorize(column)
        places = np.array(
            [self._places.get(cell if isinstance(cell, str) else None, -1) for cell in cells.tolist()], int
        )
        if places.min(initial=0) >= 0 and codes.min(initial=0) >= 0:
            return places[codes]
        values = self.readable(column)
        present = np.asarray(values.unique())
        if new := sorted(present[~np.isin(checksums(present), self.seen)]):
            _warn(f"Column {self.name!r} has {len(new):,} new category value(s), such as {new[0]!r}, taken as average.")
        return np.asarray(values.set_categories(self.levels).codes)


def _written_kind(column: pd.Series) -> str | None:
    """Whether text is "dates" or "numbers", but for any stray words. Plain whole numbers alone are codes."""
    cells = Cells.of(column)
    text = cells.distinct
    if len(text) and not text.str.contains("[0-9]").any():
        return None
    if look_like_dates(text) and cells.share_read(read_dates(text)) >= 0.9:
        return "dates"
    readings = Readings(text)
    numbers = readings.under[readings.mark or "."]
    is_varied = numbers.count() > _MOST_CODES
    if numbers.notna().all() and text.str.fullmatch(r"[\d.]+").all():
        is_number = (is_varied and (numbers % 1).any()) or (cells.places < 0).sum() > column.isna().sum()
        return "numbers" if is_number else None
    return "numbers" if cells.share_read(numbers) >= (0.5 if is_varied else 0.9) else None


def has_id_name(name: str) -> bool:
    return bool(re.search(_ID_NAME, name))


def is_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and not (column % 1).any()


def _is_id(name: str, column: pd.Series) -> bool:
    """Rows are often numbered in the response's order, which a model would learn and new rows would not follow."""
    return has_id_name(name) and is_whole(column) and column.is_unique


def holds_dates(column: pd.Series) -> bool:
    if _is_text(column):
        return (
            any(re.search("[0-9]", str(cell)) for cell in column.dropna().head(100))
            and _written_kind(column) == "dates"
        )
    return pd.api.types.infer_dtype(column) in _DATE_KINDS


def fit_column(name: str, column: pd.Series, learning: Indices) -> NumberColumn | CategoryColumn:
    kind = "empty" if column.isna().all() else pd.api.types.infer_dtype(column)
    if kind == "complex":
        raise ValueError(f"Column {name!r} holds complex numbers, which are not supported.")
    if len(column) > _MOST_CODES and _is_id(name, column):
        _warn(f"Column {name!r} is not used: it looks like an id. If it is a real covariate, rename it.")
        return CategoryColumn.unused(name)
    if kind in _NUMBER_KINDS | _DATE_KINDS or column.dtype.kind == "m":
        return NumberColumn.fit(name, column, learning, kind in _DATE_KINDS)
    if kind != "categorical" and (written := _written_kind(column)):
        return NumberColumn.fit(name, column, learning, written == "dates")
    return CategoryColumn.fit(name, column, learning)
