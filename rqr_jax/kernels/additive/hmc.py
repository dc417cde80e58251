"""Exact HMC within Gibbs for additive roots, in the coordinates that make a Gaussian guide standard normal.

One move takes the dense coefficients, and the groups' means with them. Another takes every level of the largest block
of groups, each with a Metropolis step of its own, so that its steps do not shorten as the groups grow in number. A
third takes each sampled scale, and the coefficients with it.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.latent import draw_rate_factor, standard_normal
from rqr_jax.core.loss import both_roots
from rqr_jax.core.target import Target
from rqr_jax.kernels.additive.arrow import Colouring, each_level
from rqr_jax.kernels.additive.roots import AdditiveRoots, Guide, Position, RowValues, Scales
from rqr_jax.kernels.additive.scales import colouring_at, moved_scales
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.step_size import FIRST_STEP_SIZE, Tuning, quarter_turn, tuned
from rqr_jax.kernels.sweep import starting_rate_factor
from rqr_jax.storage.records import storable

_Tree = TypeVar("_Tree")

# The posterior is wider than the guide where few rows lie near an end, so a flight is longer than a quarter turn.
_STRETCH = 1.2


@storable("tuned-step")
class TunedStep(NamedTuple):
    size: Scalar
    tuning: Tuning


@storable("additive-state")
class AdditiveState(NamedTuple):
    position: Position
    scales: Scales | None
    rate_factor: Scalar | None
    dense_step: TunedStep
    group_step: TunedStep
    age: Int[Array, ""]  # The sweeps so far.


class _Flight(NamedTuple):
    """Independent flights lie along the leading axes."""

    shift: Array
    momentum: Array


def _single(tree: _Tree) -> _Tree:
    """A force only steers, so it is in single precision."""
    return jax.tree.map(lambda x: x.astype(jnp.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree)


def _accepted_shift(
    key: PRNGKeyArray,
    step_size: Scalar,
    zero: Array,
    slope: Callable[[Array, Scalar], Array],
    rise: Callable[[Array], Array],
) -> tuple[Array, Scalar]:
    """A leapfrog flight from ``zero``, which is zero again where it is rejected; and the mean chance of accepting.

    ``slope(shift, blur)`` is the energy's gradient with its kinks spread over one step, and ``rise(shift)`` is the
    exact change in it.
    """
    momentum_key, uniform_key = jax.random.split(key)
    uniforms = jax.random.uniform(uniform_key, (1 + zero[..., 0].size,), zero.dtype)
    turn = quarter_turn(step_size, uniforms[0])
    size = _STRETCH * turn.size
    blur = (_STRETCH * turn.usual_size).astype(jnp.float32)

    def leap(_: Array, flight: _Flight) -> _Flight:
        halfway = flight.shift + size / 2 * flight.momentum
        momentum = flight.momentum - size * slope(halfway, blur)
        return _Flight(shift=halfway + size / 2 * momentum, momentum=momentum)

    start = _Flight(shift=zero, momentum=standard_normal(momentum_key, zero))
    end = jax.lax.fori_loop(0, turn.steps, leap, start)
    total = rise(end.shift) + jnp.sum(end.momentum**2 - start.momentum**2, axis=-1) / 2
    acceptance = jnp.minimum(jnp.nan_to_num(jnp.exp(-total)), 1)
    is_accepted = uniforms[1:].reshape(acceptance.shape) < acceptance
    return jnp.where(is_accepted[..., None], end.shift, 0), acceptance.mean()


class _Conditional(NamedTuple):
    """The law of the coefficients given the scales and the rate. ``steering`` is the roots in single precision."""

    roots: AdditiveRoots
    steering: AdditiveRoots
    guide: Guide
    target: Target
    precision: Position  # Of the prior.
    colouring: Colouring

    def moved_groups(
        self, key: PRNGKeyArray, step_size: Scalar, position: Position, values: RowValues
    ) -> tuple[Position, RowValues, Scalar]:
        block = self.roots.blocks[-1]
        steering = self.steering.blocks[-1]
        own = position[-block.size :].reshape(block.shape)
        precision = self.precision[-block.size :].reshape(block.shape)
        factors = self.colouring.levels

        def plus(values: RowValues, rise: PerRow) -> RowValues:
            if block.on_width:
                return values._replace(half_width=values.half_width + rise)
            return values._replace(midpoint=values.midpoint + rise)

        def slope(shift: Array, blur: Scalar) -> Array:
            move = each_level(factors, shift)
            moved = plus(_single(values), jnp.asarray(steering.values(_single(move))))
            row_blur = blur * _single(self.guide.group_sd)
            slopes = self.steering.row_slopes(_single(self.target), moved, row_blur, block.on_width)
            return jnp.asarray(each_level(factors.mT, steering.totals(slopes) + precision * (own + move)))

        def rise(shift: Array) -> Array:
            move = each_level(factors, shift)
            after = self.roots.row_energies(self.target, plus(values, jnp.asarray(block.values(move))))
            of_rows = block.by_level(after - self.roots.row_energies(self.target, values))
            return of_rows + jnp.sum(precision * move * (own + move / 2), axis=1)

        shift, acceptance = _accepted_shift(key, step_size, jnp.zeros_like(own), slope, rise)
        move = each_level(factors, shift)
        return position.at[-block.size :].add(move.ravel()), plus(values, jnp.asarray(block.values(move))), acceptance

    def moved_dense(
        self, key: PRNGKeyArray, step_size: Scalar, position: Position, values: RowValues
    ) -> tuple[Position, Scalar]:
        def slope(shift: Array, blur: Scalar) -> Array:
            moved = position + self.colouring.of_dense(shift)
            of_rows = self.steering.slopes(_single(self.target), moved, blur * _single(self.guide.dense_sd))
            return jnp.asarray(self.colouring.to_dense(of_rows + self.precision * moved))

        def rise(shift: Array) -> Scalar:
            move = self.colouring.of_dense(shift)
            after = self.roots.row_energies(self.target, self.roots.values(position + move))
            of_rows = jnp.sum(after - self.roots.row_energies(self.target, values))
            return of_rows + jnp.sum(self.precision * move * (position + move / 2))

        shift, acceptance = _accepted_shift(key, step_size, jnp.zeros_like(self.colouring.dense[0]), slope, rise)
        return position + self.colouring.of_dense(shift), acceptance


def additive_hmc(roots: AdditiveRoots, guide: Guide, target: Target, warmup: ArrayLike) -> Kernel[AdditiveState, None]:
    """``init(position, key)`` starts at a draw of the guide about ``position``. The first ``warmup`` steps tune."""
    steering = _single(roots)._replace(origin=roots.origin)
    has_groups = roots.blocks[-1].level is not None

    def init(position: Position, key: PRNGKeyArray) -> AdditiveState:
        scales = None if roots.scales is None else jnp.ones_like(roots.scales.bound)
        size = jnp.full((), FIRST_STEP_SIZE, position.dtype)
        step = TunedStep(size=size, tuning=Tuning.starting_at(size))
        return AdditiveState(
            position=position + colouring_at(roots, guide, scales).times(standard_normal(key, position)),
            scales=scales,
            rate_factor=starting_rate_factor(target),
            dense_step=step,
            group_step=step,
            age=jnp.zeros((), jnp.int32),
        )

    def step(key: PRNGKeyArray, state: AdditiveState) -> tuple[AdditiveState, None]:
        scale_key, rate_key, group_key, dense_key = jax.random.split(key, 4)
        state = state._replace(age=state.age + 1)

        def retuned(step: TunedStep, acceptance: Scalar) -> TunedStep:
            return TunedStep(*tuned(step.size, step.tuning, acceptance, state.age, warmup))

        if roots.scales is None or state.scales is None:
            precision = jnp.ones_like(state.position)
        else:
            rated = target.with_rate_factor(state.rate_factor)
            position, scales = moved_scales(scale_key, roots, guide, rated, state.position, state.scales)
            state = state._replace(position=position, scales=scales)
            precision = roots.scales.deviations(scales) ** -2

        position = state.position
        values = roots.values(position)
        rate_factor = draw_rate_factor(rate_key, target, jnp.asarray(both_roots(values.midpoint, values.half_width)))
        rated = target.with_rate_factor(rate_factor)
        conditional = _Conditional(
            roots=roots,
            steering=steering,
            guide=guide,
            target=rated,
            precision=precision,
            colouring=colouring_at(roots, guide, state.scales),
        )
        if has_groups:
            position, values, acceptance = conditional.moved_groups(group_key, state.group_step.size, position, values)
            state = state._replace(group_step=retuned(state.group_step, acceptance))
        position, acceptance = conditional.moved_dense(dense_key, state.dense_step.size, position, values)
        dense_step = retuned(state.dense_step, acceptance)
        return state._replace(position=position, rate_factor=rate_factor, dense_step=dense_step), None

    return make_kernel(init, step)
