"""From a table's columns to a design matrix, learned once and then frozen."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices, Mask, RowSelection
from rqr_jax.core.checks import FitWarning, check_size
from rqr_jax.data.columns import CategoryColumn, NumberColumn, fit_column
from rqr_jax.storage.records import storable

MOST_ENCODED_COLUMNS = 2000


def _check_width(columns: int) -> None:
    if columns > MOST_ENCODED_COLUMNS:
        raise ValueError(
            f"Once encoded, the table has {columns:,} columns or more, and the limit is {MOST_ENCODED_COLUMNS:,}."
        )


class Encoded(NamedTuple):
    """``X`` has an intercept, and then each column's encoding.

    ``unknown`` (rows, columns of the table) is true for a blank number, and for a value that is none of the levels.
    """

    X: Floats
    unknown: Mask

    def take(self, rows: RowSelection) -> Self:
        return self._replace(X=self.X[rows], unknown=self.unknown[rows])


class NumberLayout(NamedTuple):
    """Arrays with one entry for each `NumberColumn`, so that they are all encoded at once."""

    in_table: Indices
    in_design: Indices
    medians: Floats
    least: Floats
    greatest: Floats
    had_gaps: Mask
    flags_gaps: Mask
    is_date: Mask


@storable("encoder")
@dataclass(frozen=True)
class Encoder:
    columns: tuple[NumberColumn | CategoryColumn, ...]
    named: bool

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        named: bool,
        learning: Indices,
        settled: Mapping[str, NumberColumn | CategoryColumn] | None = None,
    ) -> Self:
        """Only the rows ``learning`` shape the encoding; the rest are just checked. Some columns may be ``settled``."""
        _check_width(frame.shape[1])
        columns = tuple((settled or {}).get(name) or fit_column(name, frame[name], learning) for name in frame)
        encoder = cls(columns=columns, named=named)
        _check_width(encoder.width - 1)
        what = f"Once encoded, {len(learning):,} rows × {encoder.width - 1:,} columns"
        check_size(what, 8 * len(learning) * encoder.width, "Fit a sample of the rows, or leave out some columns.")
        return encoder

    @cached_property
    def inputs(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def names(self) -> list[str]:
        return ["intercept", *(name for column in self.columns for name in column.names)]

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's encoding is in the design."""
        ends = np.cumsum([1, *(len(column.names) for column in self.columns)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def numbers(self) -> NumberLayout:
        columns = {place: column for place, column in enumerate(self.columns) if isinstance(column, NumberColumn)}
        least, greatest = np.reshape([column.usual_range for column in columns.values()], (-1, 2)).T
        return NumberLayout(
            in_table=np.array([*columns], int),
            in_design=np.array([self.spans[place].start for place in columns], int),
            medians=np.array([column.median for column in columns.values()]),
            least=least,
            greatest=greatest,
            had_gaps=np.array([column.had_gaps for column in columns.values()], bool),
            flags_gaps=np.array([column.flags_gaps for column in columns.values()], bool),
            is_date=np.array([column.is_date for column in columns.values()], bool),
        )

    def column(self, name: str) -> NumberColumn | CategoryColumn:
        return self.columns[self.inputs.index(name)]

    def matched(self, frame: pd.DataFrame, named: bool) -> pd.DataFrame:
        """The fitted columns, in their order. They match by name if both tables have names."""
        if not (named and self.named):
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but IntervalRegressor is expecting {len(self.columns)} "
                    "features as input."
                )
            return frame.set_axis(self.inputs, axis=1)
        if frame.columns.tolist() == self.inputs:
            return frame
        if absent := [column.name for column in self.columns if column.names and column.name not in frame]:
            raise ValueError(f"The data lack the fitted column(s) {', '.join(map(repr, absent))}.")
        return frame.reindex(columns=self.inputs)

    def _number_values(self, frame: pd.DataFrame) -> Floats:
        """Shaped (number columns, rows). Those that already hold finite numbers are read in one step."""
        layout = self.numbers
        kinds = frame.dtypes.to_numpy()[layout.in_table]
        is_plain = np.array([kind.kind in "fiub" for kind in kinds], bool) & ~layout.is_date
        values = np.zeros((len(kinds), len(frame)))
        values[is_plain] = frame.take(layout.in_table[is_plain], axis=1).to_numpy(float, na_value=np.nan).T
        for index in np.flatnonzero(~is_plain | np.isinf(values).any(1)):
            column = self.columns[layout.in_table[index]]
            values[index] = column.readable(frame[column.name])
        return values

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """``frame`` has the fitted columns, in their order."""
        design = np.ones((self.width, len(frame)))
        unknown = np.zeros((len(self.columns), len(frame)), bool)
        layout = self.numbers
        values = self._number_values(frame)
        gaps = np.isnan(values)
        is_far = ((values < layout.least[:, None]) | (values > layout.greatest[:, None])).any(1)
        for index in np.flatnonzero(is_far | (gaps.any(1) & ~layout.had_gaps)):
            column = self.columns[layout.in_table[index]]
            assert isinstance(column, NumberColumn)
            column.warn_if_unusual(frame[column.name], values[index])
        np.copyto(values, layout.medians[:, None], where=gaps)
        design[layout.in_design] = values
        design[layout.in_design[layout.flags_gaps] + 1] = gaps[layout.flags_gaps]
        unknown[layout.in_table] = gaps
        for number, column in enumerate(self.columns):
            if isinstance(column, CategoryColumn) and column.levels:
                places = column.places(frame[column.name])
                unknown[number] = places < 0
                indicators = np.arange(len(column.levels))[:, None] == places
                np.subtract(indicators, column.shares[:, None] * (places >= 0), out=design[self.spans[number]])
        return Encoded(X=design.T, unknown=unknown.T)

    def quiet_design(self, frame: pd.DataFrame) -> Floats:
        """For a second look at rows, whose unusual values the prediction itself points out."""
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return self.encode(frame).X
