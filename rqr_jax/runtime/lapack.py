"""Keep batches of LAPACK calls from deadlocking XLA's threads.

On a CPU, jaxlib shares a large batch out to XLA's thread pool, and blocks the pool's thread that asked. Once every
thread has asked, none is left to do the work. Two independent batches in one program can do that on two cores.
"""

from collections.abc import Callable
from typing import TypeVar, cast

from jax.custom_batching import sequential_vmap

from rqr_jax.runtime.devices import platform

_Function = TypeVar("_Function", bound=Callable)


def one_matrix_at_a_time(function: _Function) -> _Function:
    """On a CPU, ``vmap`` makes a loop of ``function``. It is for a call that might run beside another."""
    return cast(_Function, sequential_vmap(function)) if platform() == "cpu" else function
