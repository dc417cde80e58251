"""Checks on the arguments that every layer shares. Each error names the argument and the value."""

import warnings
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

MOST_COPIED_VALUES, MOST_GIB = 2**24, 8


class FitWarning(UserWarning):
    """A fit or a prediction finished, and something about it needs attention."""


def check_coverage(coverage: Any) -> float:
    if np.ndim(coverage) != 0 or np.asarray(coverage).dtype.kind not in "fiu":
        raise ValueError(f"coverage must be one number between 0 and 1, such as 0.9; got {coverage!r}.")
    value = float(coverage)
    if not 0 < value < 1:
        hint = f" For {value:g}%, write {value / 100:g}." if 1 < value < 100 else ""
        raise ValueError(f"coverage must lie strictly between 0 and 1; got {value:g}.{hint}")
    return value


def check_coverages(coverage: Any) -> float | tuple[float, ...]:
    """One coverage, or a list of different ones."""
    if np.ndim(coverage) == 0:
        return check_coverage(coverage)
    levels = tuple(map(check_coverage, coverage))
    if not levels or len(set(levels)) < len(levels):
        raise ValueError(f"A list of coverages needs one or more different values; got {coverage!r}.")
    return levels


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def check_size(what: str, size_in_bytes: float, remedy: str) -> None:
    if (size := size_in_bytes / 2**30) > MOST_GIB:
        raise ValueError(f"{what} would take {size:,.1f} GiB, and the limit is {MOST_GIB}. {remedy}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def as_floats(name: str, value: Any) -> Floats:
    """A float64 copy, so that the caller's later edits cannot change a fit. A huge array is not copied."""
    if isinstance(value, str):
        raise ValueError(f"{name} must be a number or an array of them, not a name; got {value!r}.")
    try:
        if np.iscomplexobj(value := np.asanyarray(value)):
            raise TypeError("complex values are not supported")
        is_small = value.size <= MOST_COPIED_VALUES
        return np.ma.array(value, dtype=np.float64, copy=is_small, order="C" if is_small else "K").filled(np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}.") from None


def as_finite(name: str, value: Any, *, allow_missing: bool = False) -> Floats:
    values = as_floats(name, value)
    if np.isfinite(values.min(initial=0)) and np.isfinite(values.max(initial=0)):
        return values
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        index = np.argwhere(bad)[0].tolist()
        place = f" at position {index[0] if len(index) == 1 else index}" if index else ""
        if len(index) == 2 and hasattr(value, "columns"):
            place += f", in column {value.columns[index[1]]!r}"
        kind = "an infinite" if np.isinf(values[bad][0]) else "a missing (NaN)"
        raise ValueError(f"{name} has {kind} value{place}. Correct or remove it.")
    return values


def as_positive(name: str, value: Any) -> Floats:
    values = as_finite(name, value)
    if (values <= 0).any():
        raise ValueError(f"{name} must be positive; got {values.min():g}.")
    return values


def as_covariance(name: str, value: Any, size: int, rows: int | None = None) -> Floats:
    """A semidefinite matrix from a variance, one a state, the matrix, or (if ``rows`` is given) one a row."""
    values = as_finite(name, value)
    if values.shape in ((), (size,)):
        values = values * np.eye(size)
    if values.shape not in ((size, size), (rows, size, size)):
        by_row = "" if rows is None else f" or ({rows}, {size}, {size})"
        raise ValueError(
            f"{name} must be a variance, or have shape ({size},), ({size}, {size}){by_row}; got {values.shape}."
        )
    sd = np.sqrt(np.abs(np.diagonal(values, axis1=-2, axis2=-1)))[..., None]
    correlation = values / np.where(sd * sd.mT > 0, sd * sd.mT, np.maximum(np.abs(values), 1e-300))
    # Loose enough for a matrix that was written out to seven digits.
    if np.abs(correlation - correlation.mT).max() > 1e-6 or np.linalg.eigvalsh(correlation).min() < -1e-6:
        raise ValueError(f"{name} must be symmetric and positive semidefinite.")
    return (values + values.mT) / 2


def as_response(y: Any, rows: int | None = None) -> Floats:
    """One response a row, with NaN where it is missing."""
    values = as_finite("y", y, allow_missing=True)
    if values.ndim != 1:
        raise ValueError(f"y must have shape (rows,); got {values.shape}. Pass one column, flattened.")
    if rows is not None and len(values) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(values)}; they must match.")
    return values


def warn_if_reordered(X: Any, y: Any) -> None:
    """For a pandas frame and series."""
    first: Any = getattr(X, "index", None)
    second: Any = getattr(y, "index", None)
    if not (hasattr(first, "isin") and hasattr(second, "isin")) or first.equals(second):
        return
    if len(first) == len(second) and first.isin(second).all():
        message = "X and y have the same index in different orders, and are paired by position. Use y.loc[X.index]."
        warnings.warn(message, FitWarning, stacklevel=4)


def one_or_each(name: str, values: Floats, count: int, unit: str = "row") -> Floats:
    """Spread a number over ``count`` rows (or other units), or check that there is one for each."""
    if values.shape not in ((), (count,)):
        raise ValueError(f"{name} must be a number or one a {unit} ({count}); got shape {values.shape}.")
    return np.broadcast_to(values, (count,))
