"""The steps of a Hamiltonian trajectory, and their tuning during warm-up by BlackJAX's dual averaging."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from rqr_jax.core.arrays import Scalar
from rqr_jax.kernels.base import in_any_chain, select
from rqr_jax.storage.records import storable

# A quarter turn of a standard normal's dynamics gives an independent draw.
_QUARTER_TURN = math.pi / 2
FIRST_STEP_SIZE = _QUARTER_TURN / 4
_MOST_STEPS = 48
_JITTER = 0.25
_ACCEPTANCE = 0.87
# The posterior is whitened, so the first step size is already close. BlackJAX's default, 0.05, would first try sizes
# ten times off, and every chain waits for the one whose steps are smallest.
_SHRINKAGE = 1.0


@storable("step-size-tuning")
class Tuning(NamedTuple):
    """BlackJAX's ``DualAveragingAdaptationState``. It is saved, so its fields are ours to keep."""

    log_step_size: Scalar
    log_step_size_avg: Scalar
    step: Scalar
    avg_error: Scalar
    mu: Scalar  # The log step size towards which the search is shrunk.

    @classmethod
    def starting_at(cls, step_size: Scalar) -> "Tuning":
        log_step_size = jnp.log(step_size)
        return cls(
            log_step_size=log_step_size,
            log_step_size_avg=log_step_size,
            step=jnp.ones_like(step_size),
            avg_error=jnp.zeros_like(step_size),
            mu=log_step_size,
        )

    def updated(self, acceptance_rate: Scalar) -> "Tuning":
        # Slow to load, and the other kernels do without it.
        from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation

        _, update, _ = dual_averaging_adaptation(_ACCEPTANCE, gamma=_SHRINKAGE)
        return Tuning(**update(DualAveragingAdaptationState(**self._asdict()), acceptance_rate)._asdict())

    def step_size(self, is_final: Array) -> Scalar:
        """The one to try next, or else the average that warm-up ends with."""
        return jnp.exp(jnp.where(is_final, self.log_step_size_avg, self.log_step_size))


class Trajectory(NamedTuple):
    steps: Int[Array, ""]
    size: Scalar
    usual_size: Scalar  # Before the jitter.


def quarter_turn(step_size: Scalar, uniform: Scalar) -> Trajectory:
    """Steps of at most about ``step_size``, jittered by a ``uniform`` variate."""
    steps = jnp.minimum(jnp.ceil(_QUARTER_TURN / step_size), _MOST_STEPS)
    usual_size = jnp.minimum(step_size, _QUARTER_TURN / steps)
    size = usual_size * (1 + _JITTER * (2 * uniform - 1))
    return Trajectory(steps=steps.astype(jnp.int32), size=size, usual_size=usual_size)


def tuned(
    step_size: Scalar, tuning: Tuning, acceptance_rate: Scalar, age: Array, warmup: ArrayLike
) -> tuple[Scalar, Tuning]:
    """A new step size and tuning, if the chain's ``age``-th step was one of the warm-up's."""
    is_warming_up = age <= warmup

    def tune(before: tuple[Scalar, Tuning]) -> tuple[Scalar, Tuning]:
        updated = tuning.updated(acceptance_rate)
        size = jnp.minimum(updated.step_size(is_final=age >= warmup), 1.2 * _QUARTER_TURN)
        return select(is_warming_up, (size, updated), before)

    return jax.lax.cond(in_any_chain(is_warming_up), tune, lambda before: before, (step_size, tuning))
