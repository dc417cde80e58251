"""Run a step over many series of unequal lengths. One compiled program serves a fit, an update and a forecast."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.forecasting.constants import Constants
from rqr_jax.runtime.compiling import jit_quickly
from rqr_jax.runtime.devices import on_float64_device

_BLOCK_STEPS = 32
_MOST_SERIES = 64
_MOST_BATCH_BYTES = 2**26

_State = TypeVar("_State")
_Output = TypeVar("_Output")

# step(constants, settings, state, one step's inputs) gives a state with its old history, the history's new entry, and
# an output. A state has the fields ``clock`` and ``history``, and the inputs have the field ``y``.
Step = Callable[..., tuple[_State, PyTree, _Output]]


class Job(NamedTuple):
    """One series, or with a leading axis a batch of them. The next axis of the ``inputs`` is the steps."""

    settings: PyTree
    state: PyTree
    inputs: PyTree

    @property
    def steps(self) -> int:
        return len(self.inputs.y)


class Result(NamedTuple, Generic[_State, _Output]):
    state: _State
    outputs: _Output


def _run_block(step: Step, constants: Constants, batch: Job, lengths: NumpyOrJax) -> Result:
    def advance(job: Job, is_live: NumpyOrJax) -> Result:
        moved, entry, output = step(constants, job.settings, job.state, job.inputs)
        kept = jax.tree.map(partial(jnp.where, is_live), moved._replace(history=None), job.state._replace(history=None))

        def filed(ring: Array, new: Array) -> Array:
            # Past the series' end, the slot is out of range and nothing is written.
            return ring.at[jnp.where(is_live, moved.clock % len(ring), len(ring))].set(new, mode="drop")

        return Result(state=kept._replace(history=jax.tree.map(filed, job.state.history, entry)), outputs=output)

    def advance_all(index: Array | int, states: PyTree) -> Result:
        inputs = jax.tree.map(lambda values: values[:, index], batch.inputs)
        return jax.vmap(advance)(batch._replace(state=states, inputs=inputs), index < lengths)

    def body(index: Array, so_far: Result) -> Result:
        latest = advance_all(index, so_far.state)
        outputs = jax.tree.map(lambda block, new: block.at[:, index].set(new), so_far.outputs, latest.outputs)
        return latest._replace(outputs=outputs)

    shapes = jax.eval_shape(advance_all, 0, batch.state).outputs
    blank = jax.tree.map(lambda like: jnp.zeros((len(lengths), _BLOCK_STEPS, *like.shape[1:]), like.dtype), shapes)
    return jax.lax.fori_loop(0, lengths.max(), body, Result(state=batch.state, outputs=blank))


_compiled_block = jit_quickly(_run_block, static_argnums=(0, 1))


def _run_batch(step: Step, constants: Constants, jobs: list[Job], size: int) -> list[Result]:
    """A batch is filled up to ``size`` with copies of its first job, which take no steps."""
    lengths = np.array([job.steps for job in jobs] + [0] * (size - len(jobs)))
    total = _BLOCK_STEPS * -(-lengths.max() // _BLOCK_STEPS)
    padded = jobs + jobs[:1] * (size - len(jobs))

    def side_by_side(*parts: np.ndarray) -> np.ndarray:
        block = np.zeros((size, total, *parts[0].shape[1:]), parts[0].dtype)
        for row, part in zip(block, parts, strict=True):
            row[: len(part)] = part
        return block

    settings = jax.tree.map(lambda *parts: np.array(parts), *(job.settings for job in padded))
    states = jax.tree.map(lambda *parts: np.array(parts), *(job.state for job in padded))
    inputs = jax.tree.map(side_by_side, *(job.inputs for job in padded))
    blocks = []
    for first in range(0, total, _BLOCK_STEPS):
        block = jax.tree.map(itemgetter(np.s_[:, first : first + _BLOCK_STEPS]), inputs)
        batch = Job(settings=settings, state=states, inputs=block)
        counts = np.clip(lengths - first, 0, _BLOCK_STEPS)
        result = jax.tree.map(np.asarray, _compiled_block(step, constants, batch, counts))
        states = result.state
        blocks.append(result.outputs)
    outputs = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *blocks)
    return [
        Result(
            state=jax.tree.map(itemgetter((index, ...)), states),
            outputs=jax.tree.map(itemgetter(np.s_[index, : job.steps]), outputs),
        )
        for index, job in enumerate(jobs)
    ]


def run(
    step: Step[_State, _Output], constants: Constants, jobs: list[Job], is_lone: bool
) -> list[Result[_State, _Output]]:
    """Each job's last state, and its output at every step.

    Jobs of one shape and similar length share a ``vmap``. Its size is fixed, so other counts compile nothing.
    """
    by_state_bytes: dict[int, list[int]] = {}
    for index in sorted(range(len(jobs)), key=lambda index: jobs[index].steps):
        by_state_bytes.setdefault(sum(leaf.nbytes for leaf in jax.tree.leaves(jobs[index].state)), []).append(index)
    results: dict[int, Result] = {}
    with on_float64_device():
        for state_bytes, members in by_state_bytes.items():
            size = 1 if is_lone else int(np.clip(_MOST_BATCH_BYTES // state_bytes, 1, _MOST_SERIES))
            for first in range(0, len(members), size):
                batch = members[first : first + size]
                batch_results = _run_batch(step, constants, [jobs[index] for index in batch], size)
                results.update(zip(batch, batch_results, strict=True))
    return [results[index] for index in range(len(jobs))]
