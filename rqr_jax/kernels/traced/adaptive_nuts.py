"""One step of NumPyro's NUTS with its warm-up, on a potential that may differ from one step to the next."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import HMCAdaptState, warmup_adapter

from rqr_jax.core.arrays import Scalar
from rqr_jax.kernels.traced.states import NutsTuning

_FIRST_STEP_SIZE = 0.3
# At NumPyro's 0.8, the loss's kinks and a bounded scale's steep side make a few transitions diverge.
ACCEPTANCE = 0.9


def _tuning(adaptation: HMCAdaptState, age: Array | int, diverging: Array | bool) -> NutsTuning:
    return NutsTuning(
        step_size=adaptation.step_size,
        inverse_mass=adaptation.inverse_mass_matrix,
        averaging=tuple(map(jnp.asarray, adaptation.ss_state)),
        moments=tuple(map(jnp.asarray, adaptation.mm_state)),
        window=adaptation.window_idx,
        age=jnp.asarray(age, int),
        diverging=jnp.asarray(diverging),
    )


def starting_nuts(position: Array, key: PRNGKeyArray) -> NutsTuning:
    start, _ = warmup_adapter(0)
    return _tuning(start((position,), key, jnp.asarray(_FIRST_STEP_SIZE, position.dtype)), 0, diverging=False)


def nuts_step(
    key: PRNGKeyArray, potential: Callable[[Array], Scalar], position: Array, tuning: NutsTuning, warmup: int
) -> tuple[Array, NutsTuning]:
    start, advance = hmc(potential)
    state = start(position, warmup, tuning.step_size, tuning.inverse_mass, target_accept_prob=ACCEPTANCE, rng_key=key)
    adaptation = state.adapt_state._replace(
        ss_state=tuning.averaging, mm_state=tuning.moments, window_idx=tuning.window
    )
    state = advance(state._replace(i=tuning.age, adapt_state=adaptation))
    return state.z, _tuning(state.adapt_state, state.i, state.diverging)
