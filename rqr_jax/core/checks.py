"""Checks on the arguments that every layer shares. Each error names the argument and the value."""

import warnings
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats

MOST_COPIED_VALUES = 2**24
MOST_GIB = 8
PLACEMENTS = ("shortest", "equal-tailed")


class FitWarning(UserWarning):
    """A fit or a prediction finished, and something about it needs attention."""


def check_coverage(coverage: ArrayLike) -> float:
    given = np.asarray(coverage)
    if given.ndim != 0 or given.dtype.kind not in "fiu":
        raise ValueError(f"coverage must be one number between 0 and 1, such as 0.9; got {coverage!r}.")
    value = float(given)
    if not 0 < value < 1:
        hint = f" For {value:g}%, write {value / 100:g}." if 1 < value < 100 else ""
        raise ValueError(f"coverage must lie strictly between 0 and 1; got {value:g}.{hint}")
    return value


def check_coverages(coverage: ArrayLike) -> float | tuple[float, ...]:
    """One coverage, or a list of different ones."""
    if np.ndim(coverage) == 0:
        return check_coverage(coverage)
    levels = tuple(map(check_coverage, np.asarray(coverage, object)))
    if not levels or len(set(levels)) < len(levels):
        raise ValueError(f"A list of coverages needs one or more different values; got {coverage!r}.")
    return levels


def check_tilt(tilt: object) -> float | str:
    """A number, or the name of a placement."""
    if isinstance(tilt, Real):
        return float(as_finite("tilt", tilt))
    return check_choice("tilt, if not a number,", tilt, PLACEMENTS)


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def check_size(what: str, size_in_bytes: float, remedy: str) -> None:
    if (size := size_in_bytes / 2**30) > MOST_GIB:
        raise ValueError(f"{what} would take {size:,.1f} GiB, and the limit is {MOST_GIB}. {remedy}")


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def as_floats(name: str, value: object) -> Floats:
    """A float64 copy, so that the caller's later edits cannot change a fit. A huge array is not copied."""
    if isinstance(value, str):
        raise ValueError(f"{name} must be a number or an array of them, not a name; got {value!r}.")
    try:
        array = np.asanyarray(value)
        if np.iscomplexobj(array):
            raise TypeError("complex values are not supported")
        is_small = array.size <= MOST_COPIED_VALUES
        return np.ma.array(array, dtype=np.float64, copy=is_small, order="C" if is_small else "K").filled(np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}.") from None


def as_finite(name: str, value: object, *, allow_missing: bool = False) -> Floats:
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


def as_positive(name: str, value: object) -> Floats:
    values = as_finite(name, value)
    if (values <= 0).any():
        raise ValueError(f"{name} must be positive; got {values.min():g}.")
    return values


def as_covariance(name: str, value: object, size: int, rows: int | None = None) -> Floats:
    """A semidefinite matrix from a variance, one per state, the matrix, or (given ``rows``) one per row."""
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


def as_response(y: object, rows: int | None = None) -> Floats:
    """One response per row, with NaN where it is missing."""
    values = as_finite("y", y, allow_missing=True)
    if values.ndim != 1:
        raise ValueError(f"y must have shape (rows,); got {values.shape}. Pass one column, flattened.")
    if rows is not None and len(values) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(values)}; they must match.")
    return values


def column_names(X: object) -> tuple[str, ...] | None:
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def in_fitted_order(values: Floats, names: tuple[str, ...] | None, fitted: tuple[str, ...] | None) -> Floats:
    """The ``fitted`` columns of ``values``, by their ``names``. If either has none, they go by position."""
    if names is None or fitted is None or names == fitted:
        return values
    if absent := [name for name in fitted if name not in names]:
        raise ValueError(f"X lacks the fitted column(s) {absent}.")
    return values[:, [names.index(name) for name in fitted]]


def warn_if_reordered(X: object, y: object) -> None:
    """For a pandas frame and series."""
    if not (hasattr(X, "index") and hasattr(X.index, "isin") and hasattr(y, "index") and hasattr(y.index, "isin")):
        return
    if len(X.index) == len(y.index) and not X.index.equals(y.index) and X.index.isin(y.index).all():
        message = "X and y have the same index in different orders, and are paired by position. Use y.loc[X.index]."
        warnings.warn(message, FitWarning, stacklevel=4)


def one_or_each(name: str, values: Floats, count: int, unit: str = "row") -> Floats:
    """Spread a number over ``count`` rows (or other units), or check that there is one for each."""
    if values.shape not in ((), (count,)):
        raise ValueError(f"{name} must be a number or one value per {unit} ({count}); got shape {values.shape}.")
    return np.broadcast_to(values, (count,))


def check_positive_number(name: str, value: object) -> None:
    if as_positive(name, value).ndim:
        raise ValueError(f"{name} must be one number; got {value!r}.")
