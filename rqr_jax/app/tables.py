"""A user's file as a table, in which each column is numbers, dates or text."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.app.dates import read_dates
from rqr_jax.app.numbers import Readings
from rqr_jax.app.reader import TEXT, read_cells

MISSING_SPELLINGS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "\\n", "-", "--", "–", "—", ".", "?")


class Source(NamedTuple):
    """A file, and what the user has said about one that could be read two ways."""

    path: Path
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def cells(self) -> pd.DataFrame:
        return read_cells(self.path, self.encoding, self.sheet)

    def protect(self, *outputs: Path | None) -> None:
        """Check before a long fit that each output can be written, and is neither the data nor another output."""
        taken = [self.path.resolve()]
        for output in filter(None, outputs):
            if output.resolve() in taken or (output.exists() and self.path.exists() and output.samefile(self.path)):
                raise ValueError(f"{output} is the data file, or is named twice. Name another file to write.")
            if not output.resolve().parent.is_dir():
                raise ValueError(f"{output} cannot be written, because its folder does not exist.")
            taken.append(output.resolve())


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's spelling of ``name``, whose letter case may differ."""
    matches = [name] if name in table else [column for column in table if column.lower() == name.strip().lower()]
    if not matches:
        raise ValueError(f"There is no column {name!r}. The columns are {', '.join(map(repr, table))}.")
    return matches[0]


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's place among the column's distinct values, or −1 if it is missing; and those values."""
    cells = column.str.strip()
    places, values = pd.factorize(cells.mask(cells.str.lower().isin(MISSING_SPELLINGS)))
    return places, pd.Series(values, name=column.name, dtype=TEXT)


def _meanings(cells: pd.Series, numbers: pd.Series, places: np.ndarray, day_first: bool | None) -> pd.Series:
    if numbers.notna().all():
        return numbers
    if cells.str.lower().isin(["true", "false"]).all():
        return (cells.str.lower() == "true").astype(float)
    if numbers.count() <= len(cells) / 2:
        dates = read_dates(cells, day_first)
        if dates.notna().all():
            return dates
        if dates.notna().to_numpy()[places[places >= 0]].mean() >= 0.9:
            stray = int(dates.isna().argmax())
            raise ValueError(
                f"Column {cells.name!r} holds dates, but has {cells[stray]!r} at row {np.argmax(places == stray) + 1}. "
                "Correct it, or leave it empty."
            )
    # Numbers among words stay text, written so that the estimator can tell codes from a stray word.
    return cells.mask(numbers.notna(), numbers.dropna().map("{:.15g}".format).astype(TEXT))


def interpret(table: pd.DataFrame, source: Source, categories: Collection[str] = ()) -> pd.DataFrame:
    """Numbers, dates and true or false where a whole column reads so, and text elsewhere."""
    distinct = {name: _distinct(column) for name, column in table.items()}
    readings = {name: Readings(cells) for name, (_, cells) in distinct.items() if name not in categories}
    shown, columns = {one.mark for one in readings.values() if one.mark}, {}
    for name, (places, cells) in distinct.items():
        if name in categories:
            values = cells.astype("category")
        else:
            values = _meanings(cells, readings.pop(name).numbers(source.decimal, shown), places, source.day_first)
        columns[name] = values.reindex(places).set_axis(table.index)
    return pd.DataFrame(columns, table.index, copy=False)
