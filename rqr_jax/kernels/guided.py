"""Hamiltonian Monte Carlo around a Gaussian *guide*, which is near the target.

A draw from the guide is the velocity. The current point turns towards it, as the guide's own dynamics would turn it,
and is kicked on the way by what the target's energy has in *excess* of the guide's. A Metropolis step makes the move
exact under any guide and any force, provided that neither depends on where the move began.
"""

from collections.abc import Callable
from operator import add, sub
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.kernels.base import select
from rqr_jax.kernels.step_size import quarter_turn

Point = TypeVar("Point")

# Of the curvature under normal noise. Roots that are uncertain widen the interval, which flattens the loss.
_CURVATURE_SHARE = 0.7


def root_curvature(coverage: Scalar) -> Scalar:
    """A guide's stand-in for the loss's mean second derivative by one root."""
    edge = jax.scipy.stats.norm.ppf((1 + coverage) / 2)
    return _CURVATURE_SHARE * 2 * edge * jax.scipy.stats.norm.pdf(edge)


class Guide(Protocol[Point]):
    """The excess energy depends on a point only through its ``values``, which are linear in it."""

    @property
    def centre(self) -> Point: ...

    def values(self, point: Point) -> Array: ...

    def shift(self, force: Array) -> Point:
        """How far a force on the values moves the mean."""


class UnitGuide(NamedTuple):
    """For a position that has been whitened."""

    centre: Array

    def values(self, point: Array) -> Array:
        return point

    def shift(self, force: Array) -> Array:
        return force

    def move(self, key: PRNGKeyArray, point: Array, step_size: Scalar, excess: "Excess") -> tuple[Array, Scalar]:
        velocity_key, move_key = jax.random.split(key)
        velocity = jax.random.normal(velocity_key, point.shape, point.dtype)
        return guided_move(move_key, self, point, velocity, step_size, excess)


class Excess(NamedTuple):
    """``energies(values)`` are the terms of the excess energy, and ``slopes(values, step_size)`` is about its gradient.

    A gradient whose kinks are spread over a step lets the steps be longer.
    """

    energies: Callable[[Array], Array]
    slopes: Callable[[Array, Scalar], Array]


class _Flight(NamedTuple, Generic[Point]):
    offset: Point
    velocity: Point
    kinetic_rise: Scalar

    def turned(self, angle: Scalar) -> "_Flight":
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return self._replace(
            offset=jax.tree.map(lambda x, v: cos * x + sin * v, self.offset, self.velocity),
            velocity=jax.tree.map(lambda x, v: cos * v - sin * x, self.offset, self.velocity),
        )


def guided_move(
    key: PRNGKeyArray, guide: Guide[Point], point: Point, velocity: Point, step_size: Scalar, excess: Excess
) -> tuple[Point, Scalar]:
    """The point after one move, and the chance of accepting it. ``velocity`` is a draw's distance from the centre."""
    jitter, chance = jax.random.uniform(key, (2,), step_size.dtype)
    turn = quarter_turn(step_size, jitter)
    centre_values = guide.values(guide.centre)

    def step(_: Array, flight: _Flight) -> _Flight:
        flight = flight.turned(turn.size / 2)
        force = -turn.size * excess.slopes(centre_values + guide.values(flight.offset), turn.usual_size)
        velocity = jax.tree.map(add, flight.velocity, guide.shift(force))
        # A turn keeps the guide's own energy, so only the kicks' work needs counting.
        work = jnp.vdot(force, guide.values(flight.velocity) + guide.values(velocity)) / 2
        return _Flight(flight.offset, velocity, flight.kinetic_rise + work).turned(turn.size / 2)

    start = _Flight(offset=jax.tree.map(sub, point, guide.centre), velocity=velocity, kinetic_rise=0 * chance)
    end = jax.lax.fori_loop(0, turn.steps, step, start)
    proposed = jax.tree.map(add, guide.centre, end.offset)
    rise = jnp.sum(excess.energies(guide.values(proposed)) - excess.energies(guide.values(point))) + end.kinetic_rise
    acceptance = jnp.minimum(jnp.nan_to_num(jnp.exp(-rise)), 1)
    return select(chance < acceptance, proposed, point), acceptance


def warm_up_mean(mean: Array, value: Array, age: Array, warmup: ArrayLike) -> Array:
    """A running mean that soon forgets its first values, and stands still once the warm-up is over."""
    return mean + jnp.where(age < warmup, 3 / (jnp.maximum(age, 0) + 3), 0).astype(mean.dtype) * (value - mean)
