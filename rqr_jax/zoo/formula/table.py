"""The columns of a frame that a formula reads, as plain arrays."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices, Mask, RowSelection
from rqr_jax.data.columns import as_numbers, labels
from rqr_jax.data.frames import TableLike, as_table
from rqr_jax.storage.records import storable


@storable("formula-column")
class Column(NamedTuple):
    """Numbers or dates; or with ``levels``, each row's place among them, which is −1 where it is missing."""

    values: np.ndarray
    levels: tuple[str, ...] | None = None

    @classmethod
    def of(cls, series: pd.Series) -> Self:
        kind = pd.api.types.infer_dtype(series)
        if kind in ("datetime64", "datetime", "date", "period"):
            stamps = series.dt.to_timestamp() if kind == "period" else pd.to_datetime(series, utc=True)
            return cls(values=stamps.dt.tz_localize(None).to_numpy("datetime64[us]"))
        if kind == "integer" and not series.hasnans:
            # A long identifier would lose digits as a float.
            return cls(values=np.array(series.to_numpy(series.infer_objects().to_numpy().dtype)))
        if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "timedelta64", "empty"):
            return cls(values=np.array(as_numbers(str(series.name), series)))
        return cls._of_labels(series)

    @classmethod
    def _of_labels(cls, series: pd.Series) -> Self:
        """In the order of a pandas categorical, or else sorted."""
        codes, distinct = pd.factorize(series, sort=True)
        names, places = pd.factorize(np.asarray(labels(pd.Series(distinct))))[::-1]
        return cls(values=np.append(places, -1)[codes], levels=tuple(names))

    def categories(self) -> Self:
        return self if self.levels is not None else self._of_labels(pd.Series(self.values))

    def numbers(self, name: str) -> Floats:
        """A date counts in days since 1970."""
        if self.levels is not None:
            raise ValueError(
                f"{name} holds text or categories, such as {self.levels[-1]!r}, where the formula needs numbers. "
                "Convert it with pandas.to_numeric or pandas.to_datetime."
            )
        if self.values.dtype.kind == "M":
            return np.asarray((self.values - np.datetime64("1970")) / np.timedelta64(1, "D"))
        return self.values.astype(float)

    def places_in(self, levels: tuple[str, ...]) -> Indices:
        """Each row's place among these ``levels``, or −1."""
        own = self.categories()
        return np.append(pd.Index(levels).get_indexer(list(own.levels or ())), -1)[own.values]

    def shown(self) -> np.ndarray:
        return self.values if self.levels is None else np.array([*self.levels, ""])[self.values]

    def at(self, rows: RowSelection) -> Self:
        return self._replace(values=self.values[rows])


def _frame(data: object) -> pd.DataFrame:
    if isinstance(data, dict):
        return as_table(pd.DataFrame(data if any(map(np.ndim, data.values())) else [data]))
    if nw.dependencies.is_into_dataframe(data):
        return as_table(data)
    raise ValueError(
        f"The data must be a pandas or polars DataFrame, or a dict of columns; got a {type(data).__name__}."
    )


@storable("formula-table")
class Table(NamedTuple):
    rows: int
    columns: dict[str, Column]

    @classmethod
    def of(cls, data: TableLike, names: Collection[str]) -> Self:
        frame = _frame(data)
        for name in names:
            if name not in frame:
                raise ValueError(f"The formula reads {name!r}, which the data lack.{suggestion(name, frame.columns)}")
        return cls(rows=len(frame), columns={name: Column.of(frame[name]) for name in names})

    def at(self, rows: Mask) -> Self:
        return self._replace(rows=int(rows.sum()), columns={name: own.at(rows) for name, own in self.columns.items()})


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence to end an error with."""
    known = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(name.casefold(), known, n=1):
        return f" Did you mean {known[close[0]]!r}?"
    return f" The choices are {', '.join(map(repr, list(known.values())[:30]))}."
