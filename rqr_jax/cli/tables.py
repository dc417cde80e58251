"""A user's file as a table, in which each column is numbers, dates or text."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.cli.reader import read_cells
from rqr_jax.data.spelling.cells import BLANKS, TEXT, Cells
from rqr_jax.data.spelling.dates import look_like_dates, read_dates
from rqr_jax.data.spelling.numbers import Readings


class Source(NamedTuple):
    """A file, and what the user has said about one that could be read two ways."""

    path: Path
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def cells(self) -> pd.DataFrame:
        return read_cells(self.path, self.encoding, self.sheet)

    def protect(self, *outputs: Path | None, other_input: Path | None = None) -> None:
        """Check before a long fit that each output can be written, and is neither an input nor another output."""
        inputs = [path for path in (self.path, other_input) if path is not None]
        taken = [path.resolve() for path in inputs]
        for output in filter(None, outputs):
            is_linked = output.exists() and any(path.exists() and output.samefile(path) for path in inputs)
            if output.resolve() in taken or is_linked:
                raise ValueError(f"{output} is an input, or is named twice. Name another file to write.")
            if not output.resolve().parent.is_dir():
                raise ValueError(f"{output} cannot be written, because its folder does not exist.")
            taken.append(output.resolve())


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's spelling of ``name``, whose letter case may differ."""
    matches = [name] if name in table else [column for column in table if column.lower() == name.strip().lower()]
    if not matches:
        raise ValueError(f"There is no column {name!r}. The columns are {', '.join(map(repr, table))}.")
    return matches[0]


def _meaning(cells: Cells, numbers: pd.Series, day_first: bool | None) -> pd.Series:
    text = cells.distinct
    if numbers.notna().all():
        return cells.spread(numbers)
    if text.str.lower().isin(["true", "false"]).all():
        return cells.spread((text.str.lower() == "true").astype(float))
    if look_like_dates(text) and cells.share_read(dates := read_dates(text, day_first)) >= 0.9:
        return cells.whole(dates, "dates")
    # Numbers among words stay text, written so that the estimator can tell codes from a stray word.
    return cells.spread(text.mask(numbers.notna(), numbers.dropna().map("{:.15g}".format).astype(TEXT)))


def interpret(table: pd.DataFrame, source: Source, categories: Collection[str] = ()) -> pd.DataFrame:
    """Numbers, dates and true or false where a whole column reads so, and text elsewhere."""
    columns = {name: Cells.of(column) for name, column in table.items()}
    readings = {name: Readings(cells.distinct) for name, cells in columns.items() if name not in categories}
    shown = {one.mark for one in readings.values() if one.mark}
    for name, cells in columns.items():
        if name in categories:
            columns[name] = cells.spread(cells.distinct.astype("category"))
        else:
            columns[name] = _meaning(cells, readings.pop(name).numbers(source.decimal, shown), source.day_first)
    return pd.DataFrame(columns, table.index, copy=False)


def refuse_totals(table: pd.DataFrame, target: str, source: Source) -> None:
    """A total is a row that says so and comes last, or whose target adds up the rows above it."""
    cells = Cells.of(table[target])
    label = f"{BLANKS}((.* )?(sub-?)?totals?|sum):?{BLANKS}"
    readings = Readings(cells.distinct)
    y = cells.spread(readings.under[source.decimal or readings.mark or "."]).fillna(0).to_numpy()
    says_so = np.any([table[name].str.fullmatch(label, case=False).fillna(False) for name in table.columns[:3]], axis=0)
    is_last = np.arange(len(y)) == len(y) - 1
    largest = np.maximum.accumulate(np.abs(np.r_[0, y[:-1]]))
    # Values that double at each row also add up so, and are no totals.
    stands_out = np.abs(y) > np.where(says_so, 1, 2.5) * largest
    adds_up = np.isclose(np.cumsum(y) - y, y, rtol=1e-3, atol=0) & stands_out & (np.cumsum(y != 0) > 3)
    if len(rows := table.index[(adds_up & (says_so | is_last)) | (says_so & is_last & (says_so.sum() == 1))]):
        raise ValueError(f"Row {rows[0]} is a total, which would count as data. Remove all totals and subtotals.")
