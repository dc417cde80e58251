"""Arrays, pandas and polars, brought to one form: a pandas frame with text column names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_response, warn_if_reordered
from rqr_jax.data.columns import as_numbers

TableLike: TypeAlias = pd.DataFrame | IntoDataFrame | ArrayLike | Mapping[str, object] | Sequence[Mapping[str, object]]


def _from_columns(columns: Mapping[str, object]) -> pd.DataFrame:
    """A dict of single values is one row."""
    lengths = {name: len(values) for name, values in columns.items() if pd.api.types.is_list_like(values)}  # type: ignore[arg-type]
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of X must be equally long; got the lengths {lengths}.")
    return pd.DataFrame(dict(columns) if lengths else [columns])


def as_frame(X: TableLike) -> tuple[pd.DataFrame, bool]:
    """The table, and whether its columns came with names."""
    if isinstance(X, Mapping) and not issparse(X):  # SciPy's dok_array is a dict.
        X = _from_columns(X)
    elif isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        X = pd.DataFrame(X)
    elif not isinstance(X, pd.DataFrame) and nw.dependencies.is_into_dataframe(X):
        X = nw.from_native(X, eager_only=True).to_pandas()
    if not isinstance(X, pd.DataFrame):
        rows = np.array(X, dtype=object) if isinstance(X, list) else X
        X = pd.DataFrame(check_array(rows, dtype=None, ensure_all_finite=False, ensure_min_samples=0))
    named = not isinstance(X.columns, pd.RangeIndex)
    given = X.columns.tolist()
    names = [str(name) if named else f"x{name}" for name in given]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename one.")
    table = X if names == given else X.set_axis(names, axis=1)
    return table.infer_objects() if any(kind == np.object_ for kind in set(table.dtypes)) else table, named


def as_table(X: TableLike) -> pd.DataFrame:
    table, _ = as_frame(X)
    return table


def as_target(y: ArrayLike | None, X: TableLike, rows: int) -> Floats:
    warn_if_reordered(X, y)
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series) and y.dtype.kind == "O":
        y = as_numbers(str(y.name or "y"), y)
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = column_or_1d(values, warn=True)
    return as_response(np.where(pd.isna(values), np.nan, values) if values.dtype == object else values, rows)


def level_suffixes(coverage: ArrayLike) -> list[str]:
    """One empty suffix; or for a list of coverages, ``_80``, ``_95`` and so on."""
    return [f"_{100 * level:g}" for level in np.ravel(coverage)] if np.ndim(coverage) else [""]


def end_names(coverage: ArrayLike) -> list[str]:
    return [end + suffix for suffix in level_suffixes(coverage) for end in ("lower", "upper")]
