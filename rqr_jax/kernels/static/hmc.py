"""Exact HMC for static roots, which visits only the rows near a root."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel, select
from rqr_jax.kernels.static.linear_roots import BothCoefficients, LinearRoots
from rqr_jax.kernels.static.row_blocks import RowBlocks
from rqr_jax.kernels.static.screen import Screen, Whitened
from rqr_jax.kernels.static.screening import VisitedRows, make_screen
from rqr_jax.kernels.step_size import FIRST_STEP_SIZE, Tuning, quarter_turn, tuned
from rqr_jax.storage.records import storable

if TYPE_CHECKING:
    from blackjax.mcmc.integrators import Integrator, IntegratorState

_BLURRED_STEPS = 2.0


@storable("hmc-point")
class HmcPoint(NamedTuple):
    """A position in the screen's coordinates, and what was evaluated there."""

    z: Whitened
    logdensity: Scalar  # From the near rows alone.
    gradient: Whitened
    far_energy: Scalar  # What the near rows' energy falls short of the exact one by.
    gamma_rate: Scalar | None  # Of the learned factor's law, given the position.


@storable("hmc-state")
class HmcState(NamedTuple):
    position: BothCoefficients
    point: HmcPoint
    rate_factor: Scalar | None
    step_size: Scalar
    age: Int[Array, ""]  # The steps taken so far.
    tuning: Tuning


class HmcInfo(NamedTuple):
    acceptance_rate: Scalar
    is_accepted: Bool[Array, ""]
    steps: Int[Array, ""]


def _split_integrator(energy: Callable[[Whitened], tuple[Scalar, Whitened]], kinetic_energy: object) -> "Integrator":
    """Turn exactly under a standard normal, and kick by the rest of the density."""

    def step(state: "IntegratorState", size: Scalar) -> "IntegratorState":
        momentum = state.momentum + size / 2 * (state.logdensity_grad + state.position)
        cos, sin = jnp.cos(size), jnp.sin(size)
        z = cos * state.position + sin * momentum
        momentum = cos * momentum - sin * state.position
        value, slope = energy(z)
        momentum += size / 2 * (z - slope)
        return state._replace(position=z, momentum=momentum, logdensity=-value, logdensity_grad=-slope)

    return step


def screened_hmc(rows: RowBlocks, screen: Screen, warmup: ArrayLike) -> Kernel[HmcState, HmcInfo]:
    """BlackJAX's HMC on the near rows proposes, and the exact energy accepts or rejects: delayed acceptance."""
    from blackjax.mcmc import hmc  # Slow to load, and the other kernels do without it.

    propose = hmc.build_kernel(_split_integrator)
    dtype = screen.centre.dtype
    screen = screen._replace(within=screen.within.with_single_rows())

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> HmcState:
        position = jnp.asarray(position, dtype)
        if position.shape != screen.centre.shape:
            raise ValueError(f"position must have shape {screen.centre.shape}, one row per root; got {position.shape}.")
        z = screen.whiten @ (position - screen.centre).ravel()
        one = None if screen.rate_posterior is None else jnp.ones((), dtype)
        # The first step stands still and is always accepted, which evaluates the density with no second program.
        infinity = jnp.full((), jnp.inf, dtype)
        step_size = jnp.full((), FIRST_STEP_SIZE, dtype)
        return HmcState(
            position=position,
            point=HmcPoint(z=z, logdensity=-infinity, gradient=jnp.zeros_like(z), far_energy=infinity, gamma_rate=one),
            rate_factor=one,
            step_size=step_size,
            age=jnp.zeros((), jnp.int32),
            tuning=Tuning.starting_at(step_size),
        )

    def step(key: PRNGKeyArray, state: HmcState) -> tuple[HmcState, HmcInfo]:
        propose_key, uniform_key, rate_key = jax.random.split(key, 3)
        jitter, chance = jax.random.uniform(uniform_key, (2,), dtype)
        turn = quarter_turn(state.step_size, jitter)
        size = turn.size * (state.age > 0)

        point = state.point
        current = hmc.HMCState(position=point.z, logdensity=point.logdensity, logdensity_grad=point.gradient)
        near_energy = partial(screen.near_energy, blur=_BLURRED_STEPS * turn.usual_size)
        proposed, info = propose(propose_key, current, near_energy, size, jnp.ones_like(point.z), turn.steps)

        exact = screen.exact_energy(rows, proposed.position)
        candidate = HmcPoint(
            z=proposed.position,
            logdensity=proposed.logdensity,
            gradient=proposed.logdensity_grad,
            far_energy=exact.energy + proposed.logdensity,
            gamma_rate=exact.gamma_rate,
        )
        survival = jnp.minimum(jnp.exp(point.far_energy - candidate.far_energy), 1)
        survives = chance < survival
        point = select(survives, candidate, point)

        rate_factor = None
        if screen.rate_posterior is not None and point.gamma_rate is not None:
            rate_factor = jax.random.gamma(rate_key, screen.rate_posterior.shape, dtype=dtype) / point.gamma_rate
        age = state.age + 1
        step_size, tuning = tuned(state.step_size, state.tuning, info.acceptance_rate, age, warmup)
        new = HmcState(
            position=screen.position(point.z),
            point=point,
            rate_factor=rate_factor,
            step_size=step_size,
            age=age,
            tuning=tuning,
        )
        return new, HmcInfo(
            acceptance_rate=info.acceptance_rate * survival, is_accepted=info.is_accepted & survives, steps=turn.steps
        )

    return make_kernel(init, step)


def static_hmc(
    model: LinearRoots,
    target: Target,
    centre: ArrayLike,
    covariance: ArrayLike,
    *,
    visited_rows: tuple[int, int] | None = None,
    warmup: ArrayLike = 200,
) -> Kernel[HmcState, HmcInfo]:
    """The target of `static_gibbs`, by HMC around a Gaussian guess. Any guess is exact, and a good one is quick.

    ``centre`` is (2, columns), and ``covariance`` is that of its flattened entries: a short Gibbs run gives both,
    once its labels are aligned. The first ``warmup`` steps tune the step size and must be dropped. Under ``jit`` or
    ``vmap``, pass ``visited_rows``: how many rows each gradient visits, and how many each proposal does.

    >>> from rqr_jax import kernels
    >>> model = kernels.make_regression(jnp.ones((50, 1)), prior_precision=0.01)
    >>> target, centre = kernels.make_target(jnp.linspace(-1, 1, 50), rate=2.0), jnp.array([[-1.0], [1.0]])
    >>> hmc = kernels.static_hmc(model, target, centre, 0.01 * jnp.eye(2))
    >>> hmc.step(jax.random.key(0), hmc.init(centre))[0].position.shape
    (2, 1)
    """
    centre = model.checked_position(centre, target.y)
    covariance = jnp.asarray(covariance, centre.dtype)
    if covariance.shape != (centre.size, centre.size):
        raise ValueError(f"covariance must have shape {(centre.size, centre.size)}; got {covariance.shape}.")
    rows = RowBlocks(columns=model.columns[None], y=target.y[None], prior=model.prior)
    visited = None if visited_rows is None else VisitedRows(*visited_rows)
    with jax.default_matmul_precision("highest"):
        return screened_hmc(rows, make_screen(rows, target, centre, covariance, visited), warmup)
