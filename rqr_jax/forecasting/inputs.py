"""Arrays, dated series and long tables, brought to one form."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Mask, RowSelection
from rqr_jax.core.checks import check_choice
from rqr_jax.data.calendar import shown
from rqr_jax.data.columns import as_numbers, labels
from rqr_jax.data.encoding import Encoder
from rqr_jax.data.frames import TableLike, as_frame, as_table
from rqr_jax.data.times import as_times, is_times
from rqr_jax.storage.records import storable

MOST_COVARIATES = 100


class Observed(NamedTuple):
    """One series as it was given. ``times`` is None for plain values, which are one for each step."""

    times: pd.Index | None
    y: np.ndarray
    X: Floats

    def checked(self, name: str) -> Self:
        """Sorted, with ``y`` as numbers."""
        y = as_numbers(name, pd.Series(self.y, self.times))
        if self.times is None:
            return self._replace(y=y)
        if self.times.hasnans:
            raise ValueError(f"Row {np.flatnonzero(self.times.isna())[0] + 1} of the series has no readable date.")
        if not self.times.is_unique:
            repeated = shown(self.times[self.times.duplicated()][0])
            raise ValueError(f"{repeated} is repeated. Keep one value a date, or tell series apart with id= or --id.")
        return self._replace(y=y).take(self.times.argsort())

    def take(self, rows: RowSelection) -> Self:
        return self._replace(times=None if self.times is None else self.times[rows], y=self.y[rows], X=self.X[rows])


def _is_table(data: object) -> bool:
    return isinstance(data, pd.DataFrame) or nw.dependencies.is_into_dataframe(data)


@storable("layout")
@dataclass(frozen=True)
class Layout:
    """Which columns hold what. Where ``time`` is None, the times are the index."""

    id: str | None
    time: str | None
    target: str
    encoder: Encoder | None
    has_whole_ids: bool = False

    @classmethod
    def of(cls, data: TableLike, X: TableLike | None, id: str | None, time: str | None, target: str | None) -> Self:
        if not _is_table(data):
            if (id, time, target) != (None, None, None):
                raise ValueError("id, time and target name columns, so they need a table.")
            layout = cls(id=None, time=None, target="y", encoder=None)
        else:
            table = as_table(data)
            for role, name in {"id": id, "time": time, "target": target}.items():
                if name is not None:
                    check_choice(role, name, table.columns)
            if time is None and not is_times(table.index):
                time = next((name for name in table if name not in (id, target) and is_times(table[name])), None)
            rest = [name for name in table if name not in (id, time, *_column_names(X))]
            if target is None and len(rest) != 1:
                raise ValueError(
                    f"Say which of the columns {rest} holds the values with target=, and any dates with time=."
                )
            if time is None and not is_times(table.index) and len(rest) > 1:
                raise ValueError(
                    f"None of the columns {rest} reads as dates. Name the one of dates or step numbers with time=; "
                    "or if each row is one step, oldest first, leave out the columns that are not used."
                )
            has_whole_ids = id is not None and table[id].dtype.kind in "iu"
            layout = cls(id=id, time=time, target=target or rest[0], encoder=None, has_whole_ids=has_whole_ids)
        if X is None:
            return layout
        names = _column_names(X)
        covariates, named = as_frame(as_table(data).filter(names) if names else _two_dimensional(X))
        if absent := [name for name in names if name not in covariates or name == layout.target]:
            raise ValueError(f"X names {absent}, which is not among the table's other columns.")
        covariates = covariates.drop(columns=[layout.id, layout.time], errors="ignore")
        encoder = Encoder.fit(covariates, named, np.arange(len(covariates)))
        if encoder.width - 1 > MOST_COVARIATES:
            raise ValueError(
                f"Once encoded, there are {encoder.width - 1:,} covariates, and the limit is {MOST_COVARIATES}."
            )
        return replace(layout, encoder=encoder)

    def ids(self, names: list[str]) -> pd.Index:
        """Series are known by text, and shown as whole numbers if they came so."""
        return pd.Index([*map(int, names)] if self.has_whole_ids else names, name=self.id)

    def _keys(self, data: pd.DataFrame | pd.Series) -> tuple[pd.Categorical | None, pd.Index | None]:
        """Each row's series and time, as far as they are given."""
        is_table = isinstance(data, pd.DataFrame)
        if self.id is not None and not (is_table and self.id in data):
            raise ValueError(f"With several series, pass a table that has the column {self.id!r}.")
        ids = None if self.id is None else labels(data[self.id])
        index = getattr(data, "index", None)
        if is_table and self.time in data:
            return ids, as_times(data[self.time], may_skip=ids is not None)
        # A table's row numbers, and those that pandas gives by default, are no times.
        is_default = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
        if not isinstance(index, pd.Index) or is_default or (is_table and index.dtype.kind in "iu"):
            return ids, None
        return ids, as_times(index, may_skip=ids is not None)

    def _encoded(self, X: TableLike | None, rows: int) -> Floats:
        if self.encoder is None:
            return np.zeros((rows, 0))
        table, named = as_frame(_two_dimensional(X))
        design = self.encoder.encode(self.encoder.matched(table, named)).X[:, 1:]
        if len(design) != rows:
            raise ValueError(f"X has {len(design)} rows and the series has {rows}; they must match.")
        return design

    def _split(self, data: pd.DataFrame | pd.Series, y: np.ndarray, X: Floats) -> dict[str, Observed]:
        ids, times = self._keys(data)
        whole = Observed(times=times, y=y, X=X)
        if ids is None:
            return {"": whole}
        return {
            name: whole.take(rows)
            for name, rows in pd.Series(ids).groupby(ids, observed=True, sort=False).indices.items()
        }

    def read(self, data: TableLike, X: TableLike | None) -> dict[str, Observed]:
        """Each series by its id, which is "" for a lone one. Dated covariates are matched by date."""
        if _is_table(data):
            data = as_table(data)
            if self.target not in data and data.shape[1] > 1:
                raise ValueError(f"The table lacks the column {self.target!r}.")
            y = data.get(self.target, data.iloc[:, 0]).to_numpy()
            X = data if X is None or _column_names(X) else X
        else:
            y = np.atleast_1d(np.asanyarray(data))
            if y.ndim != 1 and y.shape[1:] != (1,):
                raise ValueError(
                    f"A series must have shape (rows,); got {y.shape}. Several go in a long table, with id=."
                )
            if X is not None and self.encoder is None:
                raise ValueError("X was given, but the fit had no covariates.")
        if self.encoder is not None:
            if X is None:
                raise ValueError(f"Pass X with the covariates {self.encoder.inputs}.")
            dates = getattr(data, "index", None)
            if isinstance(dates, pd.DatetimeIndex) and isinstance(getattr(X, "index", None), pd.DatetimeIndex):
                X = _on_dates(X, dates, pd.notna(y.ravel()))
        return self._split(data, y.ravel(), self._encoded(X, len(y)))

    def read_future(self, X: TableLike) -> dict[str, Observed]:
        table = as_table(X) if _is_table(X) else X
        rows = len(as_table(_two_dimensional(table)))
        return self._split(table, np.full(rows, np.nan), self._encoded(X, rows))


def _column_names(X: object) -> list[str]:
    """The table's columns that ``X`` names, if it is a list of names and not of values."""
    return list(X) if isinstance(X, list | tuple) and all(isinstance(name, str) for name in X) else []


def _on_dates(X: pd.DataFrame, dates: pd.Index, is_needed: Mask) -> pd.DataFrame:
    if X.index.equals(dates):
        return X
    if not X.index.is_unique:
        raise ValueError(f"X has more than one row for {shown(X.index[X.index.duplicated()][0])}.")
    rows = X.index.get_indexer(dates)
    if len(absent := dates[is_needed & (rows < 0)]):
        raise ValueError(f"X has no row for {shown(absent[0])}.")
    return X.iloc[rows]  # Where the value is blank, any row will do.


def _two_dimensional(X: TableLike) -> TableLike:
    if isinstance(X, pd.Series):
        return X.to_frame(X.name or "x")
    if _is_table(X):
        return X
    values = np.asarray(X)
    return X if values.ndim > 1 else values.reshape(-1, 1)
