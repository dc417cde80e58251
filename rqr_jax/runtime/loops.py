"""For code that runs either eagerly in NumPy, which compiles nothing, or as one compiled program."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from rqr_jax.runtime.compiling import is_traced, jit_quickly

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_State = TypeVar("_State")


def _is_compiled(tree: PyTree) -> bool:
    return any(map(is_traced, jax.tree.leaves(tree)))


def eager_or_compiled(
    function: Callable[_Arguments, _Result], static_argnums: tuple[int, ...] = ()
) -> Callable[_Arguments, _Result]:
    """The function as it is for NumPy arrays, and compiled for arrays on a device."""
    compiled = jit_quickly(function, static_argnums)

    @wraps(function)
    def run(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        is_on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arguments))
        return (compiled if is_on_device and not _is_compiled(arguments) else function)(*arguments, **named)

    return run


def while_loop(goes_on: Callable[[_State], PyTree], step: Callable[[_State], _State], state: _State) -> _State:
    if _is_compiled(state):
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def scan(
    step: Callable[[_State, PyTree], tuple[_State, PyTree]], state: _State, items: PyTree
) -> tuple[_State, PyTree]:
    """`jax.lax.scan`. The first step may give the state more axes, by broadcasting."""
    if _is_compiled((state, items)):
        shapes, _ = jax.eval_shape(step, state, jax.tree.map(lambda values: values[0], items))
        state = jax.tree.map(
            lambda values, like: jnp.broadcast_to(values, like.shape).astype(like.dtype), state, shapes
        )
        return jax.lax.scan(step, state, items)
    count = len(jax.tree.leaves(items)[0])
    stacked = None
    for index in range(count):
        state, output = step(state, jax.tree.map(lambda values, index=index: values[index], items))
        if index == 0:
            stacked = jax.tree.map(lambda like: np.empty((count, *like.shape), like.dtype), output)
        for whole, part in zip(jax.tree.leaves(stacked), jax.tree.leaves(output), strict=True):
            whole[index] = part
    return state, stacked
