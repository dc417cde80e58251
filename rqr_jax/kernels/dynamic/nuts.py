"""NUTS for dynamic roots, on their shocks. It shares no filter with Gibbs, which makes it a cross-check."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from rqr_jax.core.loss import both_roots
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.dynamic.gibbs import DynamicState
from rqr_jax.kernels.dynamic.paths import Path, Paths
from rqr_jax.kernels.dynamic.shared_roots import Shared, through
from rqr_jax.kernels.nuts import NutsState, nuts
from rqr_jax.statespace.system import Shocks, States, System


def plain_states(system: System, shocks: Shocks) -> States:
    start, increments = system.unpack(shocks)
    # A plain scan, since a compact one cannot be differentiated.
    _, states = jax.lax.scan(system.advance, start, (system.times, increments))
    return states


def _split(model: Paths, position: Array) -> tuple[Array, Array]:
    """A position is both roots' shocks, flattened, and then the logs of any learned scales."""
    rows, states = model.system.f.shape
    shocks, logs = jnp.split(position, [2 * (rows + 1) * states])
    return shocks.reshape(2, rows + 1, states), logs


def unpack(model: Paths, position: Array) -> DynamicState:
    shocks, logs = _split(model, position)
    scales = None if model.scale_prior is None else jnp.exp(logs)
    system = model.with_scales(scales).system
    return DynamicState(
        shocks=shocks, states=jax.vmap(partial(plain_states, system))(shocks), last_W=None, scales=scales
    )


def dynamic_nuts(model: Paths, target: Target, warmup: int = 500) -> Kernel[NutsState, None]:
    """The target of `dynamic_gibbs`, by NumPyro's NUTS. ``init(position, key)`` runs the warm-up."""
    if model.discounts is not None:
        raise ValueError("An adaptive discount has no target for NUTS to sample.")

    def prior_energy(position: Array) -> Array:
        shocks, logs = _split(model, position)
        shape, rate = model.scale_prior or (0.0, 0.0)
        return jnp.sum(shocks**2) / 2 + jnp.sum(shape * logs + rate * jnp.exp(-logs))

    def roots(position: Array) -> Array:
        return jax.vmap(model.system.values)(unpack(model, position).states)

    kernel = nuts(target, roots, prior_energy, warmup, dense_mass=False)

    def init(position: ArrayLike, key: PRNGKeyArray) -> NutsState:
        scales = model.starting_scales()
        shocks = model.with_scales(scales).through(position, target).shocks
        assert shocks is not None
        flat = shocks.ravel()
        return kernel.init(flat if scales is None else jnp.concatenate([flat, jnp.log(scales)]), key)

    return make_kernel(init, kernel.step)


def unpack_shared(model: Shared[Paths], position: Array) -> Shared[Path]:
    """A position has the midpoint's shocks in its first columns, and the half-width's in the rest."""
    both = jnp.split(position, [len(model.midpoint.system.m0)], axis=1)
    return Shared._make(
        Path(shocks=shocks, states=plain_states(paths.system, shocks))
        for paths, shocks in zip(model, both, strict=True)
    )


def shared_nuts(model: Shared[Paths], target: Target, warmup: int = 500) -> Kernel[NutsState, None]:
    """The target of `shared_gibbs`, by NumPyro's NUTS. ``init(position, key)`` runs the warm-up."""

    def roots(position: Array) -> Array:
        paths = unpack_shared(model, position)
        return jnp.asarray(both_roots(model.midpoint.values(paths.midpoint), model.half_width.values(paths.half_width)))

    kernel = nuts(target, roots, lambda position: jnp.sum(position**2) / 2, warmup, dense_mass=False)

    def init(position: ArrayLike, key: PRNGKeyArray) -> NutsState:
        return kernel.init(jnp.hstack(jax.tree.leaves([path.shocks for path in through(model, position, target)])), key)

    return make_kernel(init, kernel.step)
