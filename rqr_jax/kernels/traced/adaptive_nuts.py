"""One step of NumPyro's NUTS with its warm-up, on a potential that may differ from one step to the next."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int, PRNGKeyArray
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import warmup_adapter

from rqr_jax.core.arrays import Scalar
from rqr_jax.storage.records import storable

_FIRST_STEP_SIZE = 0.3


@storable("nuts-tuning")
class NutsTuning(NamedTuple):
    """NumPyro's adaptation, in arrays that can be saved."""

    step_size: Scalar
    inverse_mass: Array
    averaging: tuple[Array, ...]  # Of the step size.
    moments: tuple[Array, ...]  # Of the positions in this window.
    window: Int[Array, ""]
    age: Int[Array, ""]
    diverging: Bool[Array, ""]

    @classmethod
    def of(cls, adaptation: NamedTuple, age: Array | int, diverging: Array | bool) -> "NutsTuning":
        fields = adaptation._asdict()
        return cls(
            step_size=fields["step_size"],
            inverse_mass=fields["inverse_mass_matrix"],
            averaging=tuple(map(jnp.asarray, fields["ss_state"])),
            moments=tuple(map(jnp.asarray, fields["mm_state"])),
            window=fields["window_idx"],
            age=jnp.asarray(age, int),
            diverging=jnp.asarray(diverging),
        )

    @classmethod
    def starting(cls, position: Array, key: PRNGKeyArray) -> "NutsTuning":
        start, _ = warmup_adapter(0)
        return cls.of(start((position,), key, jnp.asarray(_FIRST_STEP_SIZE, position.dtype)), 0, diverging=False)


def nuts_step(
    key: PRNGKeyArray, potential: Callable[[Array], Scalar], position: Array, tuning: NutsTuning, warmup: int
) -> tuple[Array, NutsTuning]:
    start, advance = hmc(potential)
    state = start(position, warmup, tuning.step_size, tuning.inverse_mass, rng_key=key)
    adaptation = state.adapt_state._replace(ss_state=tuning.averaging, mm_state=tuning.moments, window_idx=tuning.window)
    state = advance(state._replace(i=tuning.age, adapt_state=adaptation))
    return state.z, NutsTuning.of(state.adapt_state, state.i, state.diverging)
