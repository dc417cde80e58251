"""A fitted model's roots at new arguments.

The new rows go after the fitted ones, with no response. That is how the zoo's blocks predict, and it shows whether a
model sets itself up from its rows in a way that new ones would change.
"""

import inspect
from collections.abc import Mapping
from itertools import zip_longest
from typing import NamedTuple

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
import pandas as pd
from jax import Array
from numpyro import handlers

from rqr_jax.core.arrays import BothRoots, Floats
from rqr_jax.kernels.traced.reading import ModelCall, Reader, SiteValues


class NewArguments(NamedTuple):
    args: tuple
    kwargs: Mapping[str, object]


def _length(value: object) -> int | None:
    shape = np.shape(value) if isinstance(value, list) else getattr(value, "shape", ())
    return shape[0] if len(shape) else None


def _is_response(values: object, y: Floats) -> bool:
    array = np.asarray(values)
    is_like = array.dtype.kind in "fiub" and array.size == len(y)
    return is_like and np.allclose(array.ravel(), y, rtol=1e-6, atol=0, equal_nan=True)


def _frame_after(fitted: object, new: object, y: Floats, name: str) -> object:
    old = nw.from_native(fitted, eager_only=True).to_pandas()  # type: ignore[call-overload]
    later = nw.from_native(new, eager_only=True, pass_through=True)  # type: ignore[call-overload]
    later = later.to_pandas() if isinstance(later, nw.DataFrame) else pd.DataFrame(later, columns=old.columns)
    if not old.columns.intersection(later.columns).size:
        raise ValueError(f"{name} has none of the fitted columns, {list(old.columns)}.")
    kept = [column for column in old.columns if column in later.columns and not _is_response(old[column], y)]
    both = pd.concat([old, later[kept]], ignore_index=True)
    return both if isinstance(fitted, pd.DataFrame) else nw.from_dict(dict(both), backend=nw.get_native_namespace(fitted)).to_native()


def _array_after(fitted: object, new: object, name: str) -> object:
    if isinstance(fitted, pd.Series):
        return pd.concat([fitted, pd.Series(new, name=fitted.name)], ignore_index=True)
    old, later = np.asarray(fitted), np.asarray(new)
    if later.shape[1:] != old.shape[1:]:
        raise ValueError(f"{name} was fitted with shape {old.shape}, so new rows cannot have shape {later.shape}.")
    both = np.concatenate([old, later])
    return jnp.asarray(both) if isinstance(fitted, Array) else both


class _Appender:
    """Joins each of the model's arguments to its new value. A tuple or a dict is joined entry by entry."""

    def __init__(self, y: Floats, length: int) -> None:
        self._y = y
        self._length = length
        self.new_lengths: dict[str, int] = {}
        self.changes_others = False

    def _entries(self, fitted: object, new: object, name: str) -> list[tuple[object, object, str]] | None:
        if isinstance(fitted, Mapping) and isinstance(new, Mapping | None):
            return [(fitted.get(key), (new or {}).get(key), f"{name}[{key!r}]") for key in {**fitted, **(new or {})}]
        if type(fitted) is tuple and isinstance(new, tuple | None):
            return [(*pair, f"{name}[{place}]") for place, pair in enumerate(zip_longest(fitted, new or ()))]
        return None

    def measure(self, fitted: object, new: object, name: str) -> None:
        for entry in self._entries(fitted, new, name) or ():
            self.measure(*entry)
        if _length(fitted) == self._length and new is not None:
            column = next(iter(new.values())) if isinstance(new, Mapping) else new
            if (length := _length(column)) is None:
                raise ValueError(f"{name} needs one value for each new row; got {new!r}.")
            self.new_lengths[name] = length

    def joined(self, fitted: object, new: object, name: str) -> object:
        if (entries := self._entries(fitted, new, name)) is not None:
            values = [self.joined(*entry) for entry in entries]
            return dict(zip({**fitted, **(new or {})}, values, strict=True)) if isinstance(fitted, Mapping) else tuple(values)  # type: ignore[dict-item]
        if _length(fitted) != self._length:
            self.changes_others |= new is not None and not np.array_equal(new, fitted)  # type: ignore[arg-type]
            return fitted if new is None else new
        if hasattr(fitted, "columns") and new is not None:
            return _frame_after(fitted, new, self._y, name)
        if _is_response(fitted, self._y) or (new is None and (name == "y" or np.asarray(fitted).dtype.kind == "f")):
            new = np.full((max(self.new_lengths.values()), *np.shape(fitted)[1:]), np.nan)  # type: ignore[arg-type]
        if new is None:
            raise ValueError(f"The model's argument {name} has a value for each row. Pass it for the new rows too.")
        return _array_after(fitted, new, name)


class Appended(NamedTuple):
    """If an argument with no rows ``has_changed``, the fitted rows' roots may change with it."""

    call: ModelCall
    has_changed: bool


def appended(call: ModelCall, new: NewArguments, y: Floats, length: int) -> Appended:
    """``y`` is the loss's own, laid flat. ``length`` is that of its first axis, and of every argument with rows."""
    signature = inspect.signature(call.model)
    arguments = signature.bind(*call.args, **call.kwargs)
    try:
        given = signature.bind_partial(*new.args, **new.kwargs).arguments
    except TypeError as error:
        raise ValueError(f"New rows go in as the model's own arguments, {signature}, but: {error}.") from None
    names = {**arguments.arguments, **given}
    entries = [(arguments.arguments.get(name), given.get(name), name) for name in names]
    appender = _Appender(y, length)
    for entry in entries:
        appender.measure(*entry)
    if not appender.new_lengths:
        raise ValueError(
            f"None of these arguments had a value for each of the {length:,} fitted rows, so they give no new rows. Let "
            "the model take its data as arguments, or fit it with the new rows included and NaN as their responses."
        )
    if len(set(appender.new_lengths.values())) > 1 or not all(appender.new_lengths.values()):
        raise ValueError(f"The new arguments must have one number of rows, above 0; got {appender.new_lengths}.")
    arguments.arguments = {name: appender.joined(fitted, later, name) for fitted, later, name in entries}
    return Appended(call._replace(args=arguments.args, kwargs=arguments.kwargs), appender.changes_others)


class _Predictor(Reader):
    """Gives each site its fitted value. A site that has grown, or is new, takes the rest from its prior."""

    is_predicting = True

    def __init__(self, call: ModelCall, fitted: SiteValues) -> None:
        super().__init__(call)
        self._fitted = fitted

    def process_message(self, message: dict) -> None:
        super().process_message(message)
        if message["type"] != "sample" or message["is_observed"] or message["name"] not in self._fitted:
            return
        fitted = self._fitted[message["name"]]
        shape = message["fn"].shape(message["kwargs"]["sample_shape"])
        if len(shape) != fitted.ndim or any(np.less(shape, fitted.shape)):
            raise ValueError(f"The site {message['name']!r} had shape {fitted.shape}, and the new rows make it {shape}.")
        if shape != fitted.shape:
            fitted = message["fn"](**message["kwargs"]).at[tuple(map(slice, fitted.shape))].set(fitted)
        message["value"] = fitted


def roots_given(call: ModelCall, fitted: SiteValues, seed: Array) -> BothRoots:
    """``fitted`` has the constrained value of each site in one draw."""
    seeded = call._replace(model=handlers.seed(call.model, jax.random.key(seed)))
    predictor = _Predictor(seeded, fitted)
    predictor.run()
    return predictor.loss.roots
