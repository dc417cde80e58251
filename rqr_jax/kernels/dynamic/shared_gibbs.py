"""Gibbs sampling of a shared midpoint and a half-width, each whole path at once.

Such roots pin each other, so neither can be drawn given the other, and in the midpoint the loss is no Gaussian
mixture. Each path has a Gaussian *guide* instead: its prior, times sites of about the loss's mean curvature. FFBS
draws a fresh path from the guide, and the current one turns towards it, kicked on the way by the rest of the loss
through the same smoother. That is Hamiltonian Monte Carlo with the guide's precision as its mass, and its Metropolis
step makes the move exact. The guide's gains are computed once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from jaxtyping import Int, PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.latent import draw_rate_factor
from rqr_jax.core.loss import both_roots
from rqr_jax.core.sites import Sites
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.dynamic.paths import Paths
from rqr_jax.kernels.dynamic.shared_roots import Shared, through
from rqr_jax.kernels.midpoints import half_width_slopes, midpoint_slopes, row_energies
from rqr_jax.kernels.step_size import FIRST_STEP_SIZE, Tuning, quarter_turn, tuned
from rqr_jax.kernels.sweep import starting_rate_factor
from rqr_jax.statespace.gains import Gains, filter_gains
from rqr_jax.statespace.system import States
from rqr_jax.storage.records import storable

# Of the curvature under normal noise. A quick midpoint widens the interval, which flattens the loss.
_CURVATURE_SHARE = 0.7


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


class _Guide(NamedTuple):
    """A path's law given Gaussian observations ``anchor`` of this ``precision``. ``offsets`` has mean zero."""

    offsets: Paths
    gains: Gains
    precision: PerRow
    anchor: PerRow
    centre: States

    @classmethod
    def of(cls, paths: Paths, anchor: PerRow, precision: PerRow) -> "_Guide":
        gains = filter_gains(paths.system, precision)
        centre = paths.solve(Sites.observing(anchor, precision), gains=gains).states
        offsets = paths._replace(system=replace(paths.system, m0=jnp.zeros_like(paths.system.m0)))
        return cls(offsets=offsets, gains=gains, precision=precision, anchor=anchor, centre=centre)

    def values(self, states: States) -> PerRow:
        return self.offsets.system.values(states)

    def offset(self, force: PerRow, key: PRNGKeyArray | None = None) -> States:
        """How far a force on each row moves the mean; with a ``key``, plus a draw's distance from it."""
        return self.offsets.solve(Sites(precision=self.precision, information=force), key, self.gains).states

    @property
    def sd(self) -> PerRow:
        """Roughly, of each row's value: smoothing halves the filter's variance."""
        return jnp.sqrt(jnp.abs(self.values(self.gains.k) * self.gains.g) / 2)


class _Flight(NamedTuple):
    offset: States
    velocity: States
    kinetic_rise: Scalar

    def turned(self, angle: Scalar) -> "_Flight":
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return self._replace(
            offset=cos * self.offset + sin * self.velocity, velocity=cos * self.velocity - sin * self.offset
        )


def _moved(
    key: PRNGKeyArray,
    guide: _Guide,
    path: GuidedPath,
    energies: Callable[[PerRow], PerRow],
    slopes: Callable[[PerRow, PerRow], PerRow],
) -> tuple[States, Scalar]:
    """The path after one move, and the chance of accepting it.

    ``energies(values)`` is each row's loss. ``slopes(values, blur)`` is its derivative with each kink spread over
    ``blur``, which lets the steps be longer.
    """
    velocity_key, uniform_key = jax.random.split(key)
    jitter, chance = jax.random.uniform(uniform_key, (2,), path.step_size.dtype)
    turn = quarter_turn(path.step_size, jitter)
    blur = turn.usual_size * guide.sd

    def step(_: Array, flight: _Flight) -> _Flight:
        flight = flight.turned(turn.size / 2)
        values = guide.values(guide.centre + flight.offset)
        force = turn.size * (guide.precision * (values - guide.anchor) - slopes(values, blur))
        velocity = flight.velocity + guide.offset(force)
        # A turn keeps the guide's own energy, so only the kicks' work needs counting.
        work = force @ guide.values(flight.velocity + velocity) / 2
        return _Flight(flight.offset, velocity, flight.kinetic_rise + work).turned(turn.size / 2)

    def beyond_guide(states: States) -> PerRow:
        values = guide.values(states)
        return energies(values) - guide.precision * (values - guide.anchor) ** 2 / 2

    velocity = guide.offset(jnp.zeros_like(guide.anchor), velocity_key)
    start = _Flight(offset=path.states - guide.centre, velocity=velocity, kinetic_rise=jnp.zeros_like(chance))
    end = jax.lax.fori_loop(0, turn.steps, step, start)
    proposed = guide.centre + end.offset
    rise = jnp.sum(beyond_guide(proposed) - beyond_guide(path.states)) + end.kinetic_rise
    acceptance = jnp.minimum(jnp.nan_to_num(jnp.exp(-rise)), 1)
    return jnp.where(chance < acceptance, proposed, path.states), acceptance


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
    edge = norm.ppf((1 + target.coverage) / 2)
    curvature = _CURVATURE_SHARE * 4 * edge * norm.pdf(edge) * target.rate
    width_system = model.half_width.system
    with jax.default_matmul_precision("highest"):
        prior_half_width = width_system.values(width_system.path_from(width_system.m0, 0 * width_system.f))
        guides = Shared(
            midpoint=_Guide.of(model.midpoint, target.y, curvature),
            half_width=_Guide.of(model.half_width, prior_half_width, curvature),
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
        midpoint = guides.midpoint.values(state.paths.midpoint.states)
        half_width = guides.half_width.values(state.paths.half_width.states)
        rate_factor = draw_rate_factor(rate_key, target, jnp.asarray(both_roots(midpoint, half_width)))
        rated = target.with_rate_factor(rate_factor)

        def advanced(path: GuidedPath, states: States, acceptance: Scalar) -> GuidedPath:
            step_size, tuning = tuned(path.step_size, path.tuning, acceptance, age, warmup)
            return GuidedPath(states=states, step_size=step_size, tuning=tuning)

        midpoint_states, midpoint_acceptance = _moved(
            midpoint_key,
            guides.midpoint,
            state.paths.midpoint,
            lambda values: row_energies(rated, values, half_width),
            lambda values, blur: midpoint_slopes(rated, values, half_width, blur),
        )
        new_midpoint = guides.midpoint.values(midpoint_states)
        half_width_states, half_width_acceptance = _moved(
            half_width_key,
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
