"""Run a deterministic kernel, ECM or variational Bayes, until it converges for every member of a grid."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from rqr_jax.inference.runner.chains import Descent
from rqr_jax.inference.runner.programs import Inputs, MemberInputs, Sampler, member_axes, member_model
from rqr_jax.kernels.ecm import EcmState
from rqr_jax.kernels.static.vb import VbState

_MOST_STEPS = 5000


class _Search(NamedTuple):
    state: EcmState | VbState
    converged: Array
    steps: Array | int
    energies: Array


def _descend(sampler: Sampler, shared: PyTree, targets: MemberInputs, positions: Array) -> tuple[PyTree, Array, Array]:
    def member(inputs: MemberInputs, position: Array) -> tuple[PyTree, Array, Array]:
        model, target = member_model(shared, inputs)
        kernel = sampler.build(model, target)

        def goes_on(search: _Search) -> Array:
            return ~search.converged & (search.steps < _MOST_STEPS)

        def step(search: _Search) -> _Search:
            state, info = kernel.step(jax.random.key(0), search.state)
            energies = search.energies.at[search.steps].set(state.energy)
            return _Search(state=state, converged=info.converged, steps=search.steps + 1, energies=energies)

        blank = jnp.full(_MOST_STEPS, jnp.nan, position.dtype)
        start = _Search(state=kernel.init(position), converged=jnp.array(False), steps=0, energies=blank)
        end = jax.lax.while_loop(goes_on, step, start)
        return sampler.record(model, end.state), end.converged, end.energies

    return jax.vmap(member, (member_axes(targets), 0))(targets, positions)


def descend(sampler: Sampler, inputs: Inputs, positions: np.ndarray) -> tuple[PyTree, Descent]:
    """From ``positions`` (member, 2, size): the sampler's record of each optimum, and how each search ended."""
    optimum, converged, energies = jax.device_get(sampler.run(_descend, inputs.model, inputs.target, positions))
    return optimum, Descent(converged=converged, energies=energies)
