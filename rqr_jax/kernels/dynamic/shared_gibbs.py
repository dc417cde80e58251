"""Gibbs sampling of a shared midpoint and a half-width, each whole path at once.

Such roots pin each other, so neither can be drawn given the other, and in the midpoint the loss is no Gaussian
mixture. Each path takes a `guided_move` instead, around its prior times sites of about the loss's mean curvature.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.latent import draw_rate_factor
from rqr_jax.core.loss import both_roots
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.dynamic.path_guide import PathGuide
from rqr_jax.kernels.dynamic.paths import Paths
from rqr_jax.kernels.dynamic.shared_roots import Shared, through
from rqr_jax.kernels.guided import root_curvature
from rqr_jax.kernels.midpoints import half_width_slopes, midpoint_slopes, row_energies
from rqr_jax.kernels.step_size import FIRST_STEP_SIZE, Tuning, tuned
from rqr_jax.kernels.sweep import starting_rate_factor
from rqr_jax.statespace.gains import filter_gains
from rqr_jax.statespace.system import States
from rqr_jax.storage.records import storable


@storable("guided-path")
class GuidedPath(NamedTuple):
    states: States
    step_size: Scalar
    tuning: Tuning


@storable("shared-midpoint-state")
class SharedState(NamedTuple):
    paths: Shared[GuidedPath]
    age: Int[Array, ""]  # The sweeps so far.
    rate_factor: Scalar | None


def _guide(paths: Paths, anchor: PerRow, precision: PerRow) -> PathGuide:
    return PathGuide.of(paths, filter_gains(paths.system, precision), anchor, precision)


def _moved(
    key: PRNGKeyArray,
    paths: Paths,
    guide: PathGuide,
    path: GuidedPath,
    energies: Callable[[PerRow], PerRow],
    slopes: Callable[[PerRow, PerRow], PerRow],
) -> tuple[States, Scalar]:
    """The path after one move, and the chance of accepting it.

    ``energies(values)`` is each row's loss, and ``slopes(values, blur)`` its derivative with each kink spread over
    ``blur``.
    """
    sd = jnp.sqrt(guide.variance)
    excess = guide.excess(energies, lambda values, step_size: slopes(values, step_size * sd))
    move = guide.move(key, paths.system.values(path.states), path.step_size, excess)
    added = replace(paths.system, m0=(1 - move.kept) * paths.system.m0).states(move.added)
    return move.kept * path.states + added, move.acceptance


def shared_gibbs(model: Shared[Paths], target: Target, warmup: ArrayLike = 200) -> Kernel[SharedState, Shared[Scalar]]:
    """An exact sampler of ``prior(m)·prior(h)·exp(−Σ rate·loss(y, m − h, m + h))``. Its info is each move's acceptance.

    ``init`` takes both roots' values, shaped (2, rows). The first ``warmup`` steps tune the moves and must be dropped.

    >>> from rqr_jax import kernels
    >>> y = jnp.sin(jnp.arange(50.0))
    >>> model = kernels.Shared(
    ...     midpoint=kernels.make_paths(50, f=[1.0], G=[[1.0]], m0=[0.0], C0=[[4.0]], W=[[0.1]]),
    ...     half_width=kernels.make_paths(50, f=[1.0], G=[[1.0]], m0=[1.0], C0=[[0.1]], W=[[1e-4]]),
    ... )
    >>> gibbs = kernels.shared_gibbs(model, kernels.make_target(y, rate=1.0))
    >>> state, info = gibbs.step(jax.random.key(0), gibbs.init(jnp.stack([y - 1, y + 1])))
    >>> model.midpoint.values(state.paths.midpoint).shape
    (50,)
    """
    curvature = 2 * root_curvature(target.coverage) * target.rate
    width_system = model.half_width.system
    with jax.default_matmul_precision("highest"):
        prior_half_width = width_system.values(width_system.path_from(width_system.m0, 0 * width_system.f))
        guides = Shared(
            midpoint=_guide(model.midpoint, target.y, curvature),
            half_width=_guide(model.half_width, prior_half_width, curvature),
        )

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> SharedState:
        step_size = jnp.full((), FIRST_STEP_SIZE, target.y.dtype)
        paths: Shared[GuidedPath] = Shared._make(
            GuidedPath(states=path.states, step_size=step_size, tuning=Tuning.starting_at(step_size))
            for path in through(model, position, target)
        )
        return SharedState(paths=paths, age=jnp.zeros((), jnp.int32), rate_factor=starting_rate_factor(target))

    def step(key: PRNGKeyArray, state: SharedState) -> tuple[SharedState, Shared[Scalar]]:
        rate_key, midpoint_key, half_width_key = jax.random.split(key, 3)
        age = state.age + 1
        midpoint = model.midpoint.system.values(state.paths.midpoint.states)
        half_width = width_system.values(state.paths.half_width.states)
        rate_factor = draw_rate_factor(rate_key, target, jnp.asarray(both_roots(midpoint, half_width)))
        rated = target.with_rate_factor(rate_factor)

        def advanced(path: GuidedPath, states: States, acceptance: Scalar) -> GuidedPath:
            step_size, tuning = tuned(path.step_size, path.tuning, acceptance, age, warmup)
            return GuidedPath(states=states, step_size=step_size, tuning=tuning)

        midpoint_states, midpoint_acceptance = _moved(
            midpoint_key,
            model.midpoint,
            guides.midpoint,
            state.paths.midpoint,
            lambda values: row_energies(rated, values, half_width),
            lambda values, blur: midpoint_slopes(rated, values, half_width, blur),
        )
        new_midpoint = model.midpoint.system.values(midpoint_states)
        half_width_states, half_width_acceptance = _moved(
            half_width_key,
            model.half_width,
            guides.half_width,
            state.paths.half_width,
            lambda values: row_energies(rated, new_midpoint, values),
            lambda values, blur: half_width_slopes(rated, new_midpoint, values, blur),
        )
        paths = Shared(
            midpoint=advanced(state.paths.midpoint, midpoint_states, midpoint_acceptance),
            half_width=advanced(state.paths.half_width, half_width_states, half_width_acceptance),
        )
        info = Shared(midpoint=midpoint_acceptance, half_width=half_width_acceptance)
        return SharedState(paths=paths, age=age, rate_factor=rate_factor), info

    return make_kernel(init, step)
