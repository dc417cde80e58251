"""Drive the compiled programs from the host: a few sweeps at a time, with progress and checkpoints between."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import PyTree

from rqr_jax.core.arrays import Indices
from rqr_jax.inference.runner.chains import Chains, Descent, KernelState
from rqr_jax.inference.runner.checkpoint import CHECKPOINTER, Progress
from rqr_jax.inference.runner.draws import Draws
from rqr_jax.inference.runner.halves import in_halves
from rqr_jax.inference.runner.programs import Inputs, Sampler, advance, initialize, member_axes
from rqr_jax.inference.runner.schedule import Schedule, Stops
from rqr_jax.inference.runner.sharding import make_mesh, placed
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.kernel_arrays import padded_rows
from rqr_jax.runtime.progress import progress

_MOST_SLOTS = 256
_FEWEST_CHAINS_TO_HALVE = 4
# One call on a CPU visits about this many rows, so that the bar moves and an interrupt is heard.
_ROWS_PER_CALL = 2**23


def _on_mesh(sampler: Sampler, inputs: Inputs, schedule: Schedule) -> tuple[Sampler, Inputs]:
    mesh = make_mesh(inputs.members, schedule.chains)
    model, target = placed(mesh, (inputs.model, inputs.target), (None, member_axes(inputs.target)))
    return sampler._replace(mesh=mesh), inputs._replace(model=model, target=target)


def _slots_per_call(inputs: Inputs, schedule: Schedule) -> int:
    rows_per_call = _ROWS_PER_CALL * (1 if platform() == "cpu" else 64)
    rows_per_sweep = inputs.members * schedule.chains * padded_rows(inputs.rows)
    return int(np.clip(rows_per_call // rows_per_sweep, 1, _MOST_SLOTS))


def _room_for(stops: Stops, recorded: Draws, earlier: Draws | None) -> Draws:
    """Arrays for all of a run's draws, which begin with those of ``earlier`` runs."""

    def allocate(like: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
        members, chains, _, *each = like.shape
        room = np.zeros((members, chains, stops.stored, *each), like.dtype)
        if before is not None:
            kept = before[:, :, stops.earlier]
            room[:, :, : kept.shape[2]] = kept
        return room

    return jax.tree.map(allocate, recorded) if earlier is None else jax.tree.map(allocate, recorded, earlier)


def _store(places: Indices, stored: np.ndarray, recorded: np.ndarray) -> None:
    """The slots that have a place are neighbours, and so are their places."""
    if len(slots := np.flatnonzero(places >= 0)):
        first, last = slots[0], slots[-1]
        stored[:, :, places[first] : places[last] + 1] = recorded[:, :, first : last + 1]


def _is_halved(sampler: Sampler, schedule: Schedule) -> bool:
    is_divisible = schedule.chains >= _FEWEST_CHAINS_TO_HALVE and schedule.chains % 2 == 0
    return sampler.in_halves and is_divisible and sampler.mesh is None and platform() == "cpu"


def _advance(
    sampler: Sampler, inputs: Inputs, stops: Indices, state: KernelState, key_data: np.ndarray
) -> tuple[KernelState, PyTree]:
    return sampler.run(advance, inputs.model, inputs.target, state, key_data, stops)


def _sweep_on(
    sampler: Sampler,
    inputs: Inputs,
    schedule: Schedule,
    state: KernelState,
    stops: Stops,
    earlier: PyTree,
    report: Callable[[int], None],
) -> tuple[KernelState, PyTree]:
    """The last state, and every stored draw."""
    slots = _slots_per_call(inputs, schedule)
    key_data = schedule.key_data()
    done = 0
    stored = None
    checkpointer = CHECKPOINTER.get()
    if checkpointer and (saved := checkpointer.begin(inputs, state, key_data, stops)):
        done = saved.slots_done
        state = saved.state
        stored = saved.draws
    for first in range(done, len(stops.places), slots):
        sweeps = stops.sweeps[first : first + slots + 1]
        padded = np.pad(sweeps, (0, slots + 1 - len(sweeps)), "edge").astype(np.int32)
        run = partial(_advance, sampler, inputs, padded)
        if _is_halved(sampler, schedule):
            state, recorded = in_halves(run, state, schedule, is_compiled=first > done)
        else:
            state, recorded = jax.block_until_ready(run(state, key_data))
        if sampler.mesh is not None:
            state = jax.device_get(state)  # Laid out as in the first call, or the second would compile again.
        recorded = jax.tree.map(np.asarray, recorded).without_padding(inputs.rows)
        if stored is None:
            stored = _room_for(stops, recorded, earlier)
        jax.tree.map(partial(_store, stops.places[first : first + slots]), stored, recorded)
        if checkpointer:
            reached = Progress(slots_done=first + slots, state=state, draws=stored)
            checkpointer.keep(reached, is_last=first + slots >= len(stops.places))
        report(int(sweeps[-1] - stops.sweeps[0]))
    return jax.device_get(state), stored


def start_chains(sampler: Sampler, inputs: Inputs, positions: np.ndarray, schedule: Schedule, draws: int) -> Chains:
    """Start from ``positions`` (member or 1, chain or 1, ...), warm up, and take ``draws``."""
    positions = np.broadcast_to(positions, (inputs.members, schedule.chains, *positions.shape[2:]))
    sampler, inputs = _on_mesh(sampler, inputs, schedule)
    stops = schedule.stops(draws, discard=0 if sampler.warms_up_itself else schedule.warmup)
    sweeps = int(stops.sweeps[-1])
    with progress("Sampling", sweeps) as report:
        state = jax.device_get(sampler.run(initialize, inputs.model, inputs.target, positions, schedule.key_data()))
        state, stored = _sweep_on(sampler, inputs, schedule, state, stops, None, report)
    return Chains(schedule=schedule, state=state, sweeps=sweeps, drawn=draws, draws=stored)


def extend_chains(sampler: Sampler, inputs: Inputs, chains: Chains[Draws], draws: int) -> Chains[Draws]:
    assert not isinstance(chains.state, Descent)
    schedule = chains.schedule
    sampler, inputs = _on_mesh(sampler, inputs, schedule)
    stops = schedule.stops(draws, swept=chains.sweeps, drawn=chains.drawn)
    with progress("Sampling", draws * schedule.thin) as report:
        state, stored = _sweep_on(sampler, inputs, schedule, chains.state, stops, chains.draws, report)
    return replace(chains, state=state, sweeps=int(stops.sweeps[-1]), drawn=chains.drawn + draws, draws=stored)
