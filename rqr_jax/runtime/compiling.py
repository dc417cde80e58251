"""`jax.jit` for the library's top-level programs, with the compiler settings that suit JAX 0.10 on a CPU."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

from rqr_jax.runtime.devices import platform

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# True while `jit_compact_loops` traces a program.
COMPACTING = ContextVar("compacting", default=False)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def jit_quickly(
    function: Callable[_Arguments, _Result], static_argnums: tuple[int, ...] = ()
) -> Callable[_Arguments, _Result]:
    """JAX 0.10's older CPU emitters compile a program in half the time."""
    return _tuned_jit(function, function, {"xla_cpu_use_fusion_emitters": False}, static_argnums)


def jit_compact_loops(
    function: Callable[_Arguments, _Result], static_argnums: tuple[int, ...] = ()
) -> Callable[_Arguments, _Result]:
    """For a program whose time goes into loops of small steps, such as the compact ones of `statespace.scans`.

    On a CPU, JAX 0.10 dispatches each small operation of each step, which takes longer than the arithmetic.
    Later releases compile such loops whole without being told.
    """

    @wraps(function)
    def compacted(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        token = COMPACTING.set(True)
        try:
            return function(*arguments, **named)
        finally:
            COMPACTING.reset(token)

    # XLA cannot compile a loop whole once this pass has split one of its operations among threads.
    return _tuned_jit(function, compacted, {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}, static_argnums)


def _run(program: Callable[_Arguments, _Result], *arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
    """Every top-level program passes here, where the tests lower it for other devices."""
    return program(*arguments, **named)


def _tuned_jit(
    function: Callable[_Arguments, _Result],
    variant: Callable[_Arguments, _Result],
    flags: dict[str, str | bool],
    static_argnums: tuple[int, ...],
) -> Callable[_Arguments, _Result]:
    """Run the ``variant`` under XLA's ``flags`` on JAX 0.10's CPU. XLA drops and renames flags between releases."""
    tuned = jax.jit(variant, compiler_options=flags, static_argnums=static_argnums)
    plain = jax.jit(function, static_argnums=static_argnums)

    def run(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        compiled = tuned if jax.__version_info__ < (0, 11) and platform() == "cpu" else plain
        return _run(compiled, *arguments, **named)

    return run
