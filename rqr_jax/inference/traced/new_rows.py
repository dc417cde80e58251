"""A fitted model's roots at new arguments.

The new rows go after the fitted ones, with no response. That is how the zoo's blocks predict, and it shows whether a
model sets itself up from its rows in a way that new ones would change.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import PyTree
from numpyro import handlers

from rqr_jax.core.arrays import BothRoots, Floats
from rqr_jax.kernels.traced.reading import ModelCall, Reader, SiteValues


class NewArguments(NamedTuple):
    args: tuple
    kwargs: Mapping[str, object]


def _length(value: PyTree) -> int | None:
    """Of a list or an array, and None for anything else."""
    return len(value) if isinstance(value, list) or len(getattr(value, "shape", ())) else None


def _is_response(values: PyTree, y: Floats) -> bool:
    array = np.asarray(values)
    is_like = array.dtype.kind in "fiub" and array.size == len(y)
    return is_like and np.allclose(array.ravel(), y, rtol=1e-6, atol=0, equal_nan=True)


class _Argument(NamedTuple):
    """One of the model's arguments, or an entry of one. ``new`` is None if it was left out."""

    name: str
    fitted: PyTree
    new: PyTree

    def entries(self) -> dict[object, "_Argument"] | None:
        """Of a dict or a tuple, each of which is an argument in its own right."""
        if isinstance(self.fitted, Mapping):
            fitted, new = self.fitted, {} if self.new is None else self.new
        elif type(self.fitted) is tuple:
            fitted, new = dict(enumerate(self.fitted)), dict(enumerate(self.new or ()))
        else:
            return None
        return {
            key: _Argument(f"{self.name}[{key!r}]" if self.name else key, fitted.get(key), new.get(key))
            for key in {**fitted, **new}
        }

    def leaves(self) -> list["_Argument"]:
        entries = self.entries()
        return [self] if entries is None else [leaf for entry in entries.values() for leaf in entry.leaves()]

    def rebuilt(self, value_of: Callable[["_Argument"], PyTree]) -> PyTree:
        if (entries := self.entries()) is None:
            return value_of(self)
        values = {key: entry.rebuilt(value_of) for key, entry in entries.items()}
        return values if isinstance(self.fitted, Mapping) else tuple(values.values())

    @property
    def new_length(self) -> int:
        length = _length(next(iter(self.new.values()), None) if isinstance(self.new, Mapping) else self.new)
        if not length:
            raise ValueError(f"{self.name} needs one value for each new row; got {self.new!r}.")
        return length


def _frame_after(argument: _Argument, y: Floats) -> PyTree:
    """A column that the new rows lack is missing there."""
    fitted = nw.from_native(argument.fitted, eager_only=True)
    old = fitted.to_pandas()
    new = nw.from_native(argument.new, eager_only=True, pass_through=True)
    if not isinstance(new, nw.DataFrame | Mapping):
        new = pd.DataFrame(new, columns=old.columns)
    new = new.to_pandas() if isinstance(new, nw.DataFrame) else pd.DataFrame(new)
    kept = [column for column in old.columns if column in new.columns and not _is_response(old[column], y)]
    if not kept:
        raise ValueError(f"{argument.name} has none of the fitted columns, {list(old.columns)}.")
    both = pd.concat([old, new[kept]], ignore_index=True)
    if isinstance(argument.fitted, pd.DataFrame):
        return both
    return nw.from_arrow(both, backend=nw.get_native_namespace(fitted)).to_native()


def _array_after(argument: _Argument) -> PyTree:
    name, fitted, new = argument
    if isinstance(fitted, pd.Series):
        return pd.concat([fitted, pd.Series(new, name=fitted.name)], ignore_index=True)
    if np.shape(new)[1:] != np.shape(fitted)[1:]:
        raise ValueError(f"{name} was fitted with shape {np.shape(fitted)}, and its new rows have {np.shape(new)}.")
    both = np.concatenate([fitted, new])
    return jnp.asarray(both) if isinstance(fitted, Array) else both


def _rows_after(argument: _Argument, y: Floats, count: int) -> PyTree:
    """Responses are blanked. So are numbers that were left out, and the roots then show whether they mattered."""
    if hasattr(argument.fitted, "columns") and argument.new is not None:
        return _frame_after(argument, y)
    may_be_blank = argument.name == "y" or np.asarray(argument.fitted).dtype.kind == "f"
    if _is_response(argument.fitted, y) or (argument.new is None and may_be_blank):
        return _array_after(argument._replace(new=np.full((count, *np.shape(argument.fitted)[1:]), np.nan)))
    if argument.new is None:
        raise ValueError(
            f"The model's argument {argument.name} has a value for each row. Pass it for the new ones too."
        )
    return _array_after(argument)


class Appended(NamedTuple):
    """If an argument with no rows ``has_changed``, the fitted rows' roots may change with it."""

    call: ModelCall
    has_changed: bool


def appended(call: ModelCall, new: NewArguments, y: Floats, length: int) -> Appended:
    """``y`` is the loss's own, laid flat. ``length`` is that of its first axis, and of every argument with rows."""
    signature = inspect.signature(call.model)
    bound = signature.bind(*call.args, **call.kwargs)
    try:
        arguments = _Argument("", bound.arguments, signature.bind_partial(*new.args, **new.kwargs).arguments)
    except TypeError as error:
        raise ValueError(f"New rows go in as the model's own arguments, {signature}, but: {error}.") from None
    given = [leaf for leaf in arguments.leaves() if leaf.new is not None]
    counts = {leaf.name: leaf.new_length for leaf in given if _length(leaf.fitted) == length}
    if not counts:
        raise ValueError(
            f"None of these arguments had a value for each of the {length:,} fitted rows, so they give no new rows. "
            "Let the model take its data as arguments, or fit it with the new rows included and NaN as their responses."
        )
    count, *others = set(counts.values())
    if others:
        raise ValueError(f"The new arguments must have one number of rows; got {counts}.")

    def value_of(leaf: _Argument) -> PyTree:
        if _length(leaf.fitted) == length:
            return _rows_after(leaf, y, count)
        return leaf.fitted if leaf.new is None else leaf.new

    bound.arguments = arguments.rebuilt(value_of)
    has_changed = any(leaf.name not in counts and not np.array_equal(leaf.new, leaf.fitted) for leaf in given)
    return Appended(call._replace(args=bound.args, kwargs=bound.kwargs), has_changed)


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
            raise ValueError(
                f"The site {message['name']!r} had shape {fitted.shape}, and the new rows make it {shape}."
            )
        if shape != fitted.shape:
            fitted = message["fn"](**message["kwargs"]).at[tuple(map(slice, fitted.shape))].set(fitted)
        message["value"] = fitted


def roots_given(call: ModelCall, fitted: SiteValues, seed: Array) -> BothRoots:
    """``fitted`` has the constrained value of each site in one draw."""
    seeded = call._replace(model=handlers.seed(call.model, jax.random.key(seed)))
    predictor = _Predictor(seeded, fitted)
    predictor.run()
    return predictor.loss.roots
