"""Run the two halves of the chains on two threads. A sweep's operations are too small for XLA to share them out."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from rqr_jax.inference.runner.chains import KernelState
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.runtime.threads import thread_pool

# From the chains' states and keys, their new states and their draws.
Advance = Callable[[KernelState, np.ndarray], tuple[KernelState, PyTree]]


def in_halves(
    advance: Advance, state: KernelState, schedule: Schedule, is_compiled: bool
) -> tuple[KernelState, PyTree]:
    """The halves take turns until the program ``is_compiled``, or both would compile it."""

    def run(chains: slice) -> PyTree:
        part = jax.tree.map(lambda values: values[:, chains], state)
        return jax.device_get(advance(part, schedule.key_data()[chains]))

    first = slice(schedule.chains // 2)
    second = slice(schedule.chains // 2, None)
    if is_compiled:
        with thread_pool(1) as pool:
            pending = pool.submit(run, second)
            halves = [run(first), pending.result()]
    else:
        halves = [run(first), run(second)]
    return jax.tree.map(lambda *both: np.concatenate(both, axis=1), *halves)
