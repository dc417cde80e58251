"""A user's function as a JAX program. Its Python has run once, and its data are arguments of the compiled code."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Self, TypeVar

import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr
from jaxtyping import PyTree

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Code:
    """Functions that lower to the same text are equal, so that one which is traced again compiles nothing."""

    digest: str
    result: jax.tree_util.PyTreeDef
    jaxpr: Jaxpr = field(compare=False)


@partial(jax.jit, static_argnums=0)
def _evaluated(code: _Code, constants: list[Array], arguments: PyTree) -> PyTree:
    return jax.tree.unflatten(code.result, jax.core.eval_jaxpr(code.jaxpr, constants, *jax.tree.leaves(arguments)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Program(Generic[_Result]):
    constants: list[Array]
    code: _Code = field(metadata={"static": True})

    @classmethod
    def of(cls, function: Callable[..., _Result], *examples: PyTree) -> Self:
        closed, result = jax.make_jaxpr(function, return_shape=True)(*examples)
        # A printed jaxpr would leave out the arrays that a function under the user's own `jit` closes over.
        evaluate = jax.jit(partial(jax.core.eval_jaxpr, closed.jaxpr), keep_unused=True)
        text = evaluate.lower(closed.consts, *jax.tree.leaves(examples)).as_text()
        code = _Code(hashlib.sha256(text.encode()).hexdigest(), jax.tree.structure(result), closed.jaxpr)
        # Copies, so that the user's later edits cannot change a fit.
        constants = [values if isinstance(values, Array) else np.array(values) for values in closed.consts]
        return cls(constants=jax.device_put(constants), code=code)

    def __call__(self, *arguments: PyTree) -> _Result:
        return _evaluated(self.code, self.constants, arguments)
