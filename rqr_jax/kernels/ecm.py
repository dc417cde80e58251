"""The mode, by expectation and conditional maximization on the sweep's sites."""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.latent import expected_weights
from rqr_jax.core.sites import Sites
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import DescentInfo, Kernel, make_kernel, refuse_learned_rate
from rqr_jax.kernels.dynamic import shared_roots
from rqr_jax.kernels.dynamic.paths import Path, Paths
from rqr_jax.kernels.dynamic.shared_roots import Shared
from rqr_jax.kernels.static.linear_roots import BothCoefficients, Coefficients, LinearRoots
from rqr_jax.kernels.sweep import Block, Turn, alternate, stacked

# A root that touches a response sticks to it under a low floor, so the floor starts high and falls.
_FIRST_FLOOR = 0.1
_LAST_FLOOR = 1e-5
_FLOOR_DECAY = 0.9
_ENERGY_TOLERANCE = 1e-6


class EcmState(NamedTuple, Generic[Block]):
    position: Block
    energy: Scalar
    floor: Scalar


def _descent(
    target: Target,
    start: Callable[[ArrayLike], Block],
    energy: Callable[[Block], Scalar],
    improve: Callable[[Block, Scalar], Block],
) -> Kernel[EcmState[Block], DescentInfo]:
    """``improve(position, floor)`` takes one step, with each row's rated ``|e|`` kept above the floor."""
    refuse_learned_rate(target, "ECM")

    def state_at(position: Block, floor: ArrayLike) -> EcmState[Block]:
        return EcmState(position=position, energy=energy(position), floor=jnp.asarray(floor, target.y.dtype))

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> EcmState[Block]:
        return state_at(start(position), _FIRST_FLOOR)

    def step(key: PRNGKeyArray | None, state: EcmState[Block]) -> tuple[EcmState[Block], DescentInfo]:
        new = state_at(improve(state.position, state.floor), jnp.maximum(state.floor * _FLOOR_DECAY, _LAST_FLOOR))
        return new, DescentInfo((state.floor <= _LAST_FLOOR) & (state.energy - new.energy < _ENERGY_TOLERANCE))

    return make_kernel(init, step)


def _ecm(
    target: Target,
    *,
    start: Callable[[ArrayLike], Block],
    values: Callable[[Block], PerRow],
    solve: Callable[[Turn[Block]], Block],
    prior_energy: Callable[[Block], Scalar],
) -> Kernel[EcmState[Block], DescentInfo]:
    def energy(position: Block) -> Scalar:
        return target.energy(*jax.vmap(values)(position)) + prior_energy(position)

    def improve(position: Block, floor: Scalar) -> Block:
        return stacked(*alternate(target, position, values, partial(expected_weights, target, floor=floor), solve))

    return _descent(target, start, energy, improve)


def static_ecm(model: LinearRoots, target: Target) -> Kernel[EcmState[BothCoefficients], DescentInfo]:
    """Steps towards the mode nearest the start. The key is ignored, and the labels never swap."""

    def solve(turn: Turn[Coefficients]) -> Coefficients:
        return model.solve(turn.sites, turn.root, turn.other)

    start = partial(model.checked_position, y=target.y)
    return _ecm(target, start=start, values=model.values, solve=solve, prior_energy=model.prior_energy)


def dynamic_ecm(model: Paths, target: Target) -> Kernel[EcmState[Path], DescentInfo]:
    """The same for state paths with a frozen ``W``. A state's position is both roots' `Path`."""
    if model.scale_prior is not None or model.discounts is not None:
        raise ValueError("ECM needs a frozen W: neither learned scales nor an adaptive discount.")

    def prior_energy(paths: Path) -> Scalar:
        assert paths.shocks is not None
        return jnp.sum(paths.shocks**2) / 2

    def solve(turn: Turn[Path]) -> Path:
        return model.solve(turn.sites)

    start = partial(model.through, target=target)
    return _ecm(target, start=start, values=model.values, solve=solve, prior_energy=prior_energy)


def shared_ecm(model: Shared[Paths], target: Target) -> Kernel[EcmState[Shared[Path]], DescentInfo]:
    """The same for a shared midpoint. ``e`` is quadratic in each path, so a step is Gauss–Newton's on ECM's bound."""

    def stepped(paths: Paths, values: PerRow, product: PerRow, slope: PerRow, pull: PerRow, floor: Scalar) -> Path:
        """``slope`` is the derivative of the ``product`` e by the ``values``, and ``pull`` is the tilt's force."""
        rated = target.rate * product
        weights = 0.5 / jnp.maximum(jnp.abs(rated), floor)
        force = pull - target.rate * slope * (weights * rated + target.coverage - 0.5)
        precision = weights * (target.rate * slope) ** 2 + 2 * target.rate
        return paths.solve(Sites(precision=precision, information=precision * values + force))

    def improve(position: Shared[Path], floor: Scalar) -> Shared[Path]:
        midpoint = model.midpoint.values(position.midpoint)
        half_width = model.half_width.values(position.half_width)
        gap = midpoint - target.y
        pull = 2 * target.rate * target.coverage * target.tilt
        new_midpoint = stepped(model.midpoint, midpoint, gap**2 - half_width**2, 2 * gap, pull, floor)
        product = (model.midpoint.values(new_midpoint) - target.y) ** 2 - half_width**2
        new_half_width = stepped(model.half_width, half_width, product, -2 * half_width, 0 * pull, floor)
        return Shared(midpoint=new_midpoint, half_width=new_half_width)

    start = partial(shared_roots.through, model, target=target)
    return _descent(target, start, partial(shared_roots.energy, model, target), improve)
