"""Keep other libraries' threads out of XLA's way."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

_WORK_WORTH_THREADS = 10**9
_MOST_THREADS = 8

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def blas_threads_for(work: int) -> AbstractContextManager[object]:
    """One thread, unless the set-up has this many multiplications to share out.

    Idle OpenBLAS threads spin after each call, which takes a core from XLA and slows a short fit by a quarter.
    """
    return nullcontext() if work > _WORK_WORTH_THREADS else _controller().limit(limits=1, user_api="blas")


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """JAX's settings belong to a thread. These threads start with the caller's device and precision."""
    device = jax.default_device.value
    has_x64 = jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    def inherit() -> None:
        for setting in (jax.default_device(device), jax.enable_x64(has_x64), jax.default_matmul_precision(precision)):
            setting.__enter__()  # For the thread's whole life.

    return ThreadPoolExecutor(threads, initializer=inherit)


def on_every_core(work: Callable[[_Part], _Result], parts: list[_Part]) -> list[_Result]:
    """For work that is mostly in NumPy and XLA, which release the interpreter's lock."""
    with blas_threads_for(0):
        if len(parts) <= 1:
            return [work(part) for part in parts]
        from joblib import cpu_count

        with thread_pool(min(cpu_count(), _MOST_THREADS)) as pool:
            return list(pool.map(work, parts))
