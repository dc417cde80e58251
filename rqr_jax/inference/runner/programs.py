"""The compiled programs that run a kernel for every member of a grid and every chain.

The number of sweeps is data, not shape, so one program serves any draws, warm-up and thinning. Sweep ``t``
of a chain always uses the same key, which makes a resumed run equal an uninterrupted one. Members share their
chain's keys, so a grid draws its random numbers once and its curves are smooth in the tilt.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray, PyTree

from rqr_jax.core.target import Target
from rqr_jax.inference.runner.chains import KernelState
from rqr_jax.inference.runner.sharding import sharded
from rqr_jax.kernels.base import Kernel
from rqr_jax.kernels.static.screen import Screen
from rqr_jax.runtime.chunks import largest_divisor
from rqr_jax.runtime.compiling import jit_compact_loops, jit_quickly
from rqr_jax.runtime.devices import platform

_Result = TypeVar("_Result")


class Sampler(NamedTuple):
    """``build(model, target, *options)`` gives the kernel, and ``record(model, state)`` what a draw keeps.

    It is a program's static argument, so equal samplers share compiled code.
    """

    build: Callable[..., Kernel]
    record: Callable[..., PyTree]
    options: tuple[Hashable, ...] = ()
    warms_up_itself: bool = False
    compact_loops: bool = False
    in_halves: bool = False  # Whether a CPU should run each half of the chains on a thread of its own.
    most_at_once: int | None = None  # Members in one ``vmap``, if each has data of its own that should stay in cache.
    mesh: Mesh | None = None

    def run(self, program: Callable[..., _Result], *arguments: PyTree) -> _Result:
        return _compiled(program, self.compact_loops)(self, *arguments)


@cache
def _compiled(program: Callable[..., _Result], compact_loops: bool) -> Callable[..., _Result]:
    return (jit_compact_loops if compact_loops else jit_quickly)(program, static_argnums=(0,))


class OwnModel(NamedTuple):
    """For members that differ in their model too, as folds do: their target, and the model's ``fields`` by name."""

    target: Target
    fields: dict[str, PyTree]


MemberInputs = Target | Screen | OwnModel


def member_model(model: PyTree, inputs: MemberInputs) -> tuple[PyTree, Target | Screen]:
    """One member's whole model, and its target."""
    return (model._replace(**inputs.fields), inputs.target) if isinstance(inputs, OwnModel) else (model, inputs)


def by_member(target: Target) -> Target:
    """With an axis for the members on every array, as an `OwnModel` needs."""

    def spread(axis: int | None, part: PyTree) -> PyTree:
        return part if axis == 0 else jax.tree.map(lambda values: np.stack([values] * len(target.tilt)), part)

    return Target._make(map(spread, member_axes(target), target))


class Inputs(NamedTuple):
    """What all the members share, what differs among them, and how many rows a sweep visits."""

    model: PyTree
    target: MemberInputs
    rows: int

    @property
    def members(self) -> int:
        target = self.target.target if isinstance(self.target, OwnModel) else self.target
        return len(target.tilt if isinstance(target, Target) else target.centre)


def member_axes(target: MemberInputs) -> PyTree:
    """Where ``target`` has an axis for the members, in the form that ``vmap`` takes."""
    if not isinstance(target, Target):
        return 0
    axes: dict[str, PyTree] = {"tilt": 0, "rate": 0 if target.rate.ndim == 2 else None}
    return Target._make(map(axes.get, Target._fields))


def _key(key_data: Array, mesh: Mesh | None) -> PRNGKeyArray:
    # Philox fuses into the pass over the rows on a CPU, where JAX's default generator runs as a loop.
    # JAX 0.10 cannot shard it.
    is_one_cpu = mesh is None and platform() == "cpu"
    return jax.random.wrap_key_data(key_data, impl="philox4x32" if is_one_cpu else "threefry2x32")


def _each_chain(
    sampler: Sampler,
    function: Callable[..., _Result],
    shared: PyTree,
    target: MemberInputs,
    states: PyTree,
    key_data: Array,
) -> _Result:
    """Call ``function(shared, a member's target, a chain's state, its key)`` for every member and chain."""
    axes = member_axes(target)

    def on_one_device(shared: PyTree, target: MemberInputs, states: PyTree, key_data: Array) -> _Result:
        over_chains = jax.vmap(function, (None, None, 0, 0))
        keys = _key(key_data, sampler.mesh)
        members = len(jax.tree.leaves(states)[0])
        if sampler.most_at_once is None or members <= sampler.most_at_once:
            return jax.vmap(over_chains, (None, axes, 0, None))(shared, target, states, keys)
        size = largest_divisor(members, sampler.most_at_once)
        return jax.lax.map(lambda own: over_chains(shared, *own, keys), (target, states), batch_size=size)

    return sharded(sampler.mesh, on_one_device, axes)(shared, target, states, key_data)


def initialize(sampler: Sampler, model: PyTree, target: MemberInputs, positions: Array, key_data: Array) -> KernelState:
    def chain(model: PyTree, target: MemberInputs, position: Array, key: PRNGKeyArray) -> KernelState:
        return sampler.build(*member_model(model, target), *sampler.options).init(position, jax.random.fold_in(key, 0))

    return _each_chain(sampler, chain, model, target, positions, key_data)


def advance(
    sampler: Sampler, model: PyTree, target: MemberInputs, states: KernelState, key_data: Array, stops: Array
) -> tuple[KernelState, PyTree]:
    """Sweep from each stop to the next, and record a draw there."""

    def chain(
        shared: tuple[PyTree, Array], target: MemberInputs, state: KernelState, key: PRNGKeyArray
    ) -> tuple[KernelState, PyTree]:
        model, stops = shared
        model, target = member_model(model, target)
        kernel = sampler.build(model, target, *sampler.options)

        def sweep(index: Array, state: KernelState) -> KernelState:
            state, _ = kernel.step(jax.random.fold_in(key, index + 1), state)
            return state

        def slot(state: KernelState, span: Array) -> tuple[KernelState, PyTree]:
            first, last = span
            state = jax.lax.fori_loop(first, last, sweep, state)
            return state, sampler.record(model, state)

        return jax.lax.scan(slot, state, jnp.stack([stops[:-1], stops[1:]], axis=1))

    return _each_chain(sampler, chain, (model, stops), target, states, key_data)
