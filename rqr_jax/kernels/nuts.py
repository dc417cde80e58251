"""NumPyro's NUTS on `rqr.factor`, in the shape of the other kernels."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from rqr_jax.core.arrays import BothRoots, Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel, refuse_learned_rate
from rqr_jax.kernels.factor import factor
from rqr_jax.storage.records import storable


@storable("nuts-state")
class NutsState(NamedTuple):
    position: Float[Array, "..."]
    step_size: Scalar
    inverse_mass: Float[Array, "..."]
    diverging: Bool[Array, ""]


def nuts(
    target: Target,
    roots: Callable[[Array], BothRoots],
    prior_energy: Callable[[Array], Scalar],
    warmup: int,
    dense_mass: bool,
) -> Kernel[NutsState, None]:
    """On ``exp(−prior_energy)`` times `rqr.factor`."""
    refuse_learned_rate(target, "NUTS")
    import numpyro  # Slow to load, and the other kernels do without it.
    from numpyro.infer.util import log_density

    def model(position: Array) -> None:
        numpyro.factor("prior", -prior_energy(position))
        root1, root2 = roots(position)
        factor("rqr", target.y, root1, root2, target.coverage, target.tilt, rate=target.rate)

    def potential(position: Array) -> Scalar:
        density, _ = log_density(model, (position,), {}, {})
        return -density

    return nuts_on(potential, warmup, dense_mass)


def nuts_on(potential: Callable[[Array], Scalar], warmup: int, dense_mass: bool) -> Kernel[NutsState, None]:
    """``init(position, key)`` runs the whole warm-up, and ``step`` keeps its step size and mass."""
    from numpyro.infer.hmc import hmc

    def run(key: PRNGKeyArray, position: Array, steps: int, **tuning: object) -> NutsState:
        start, advance = hmc(lambda flat: potential(flat.reshape(position.shape)))
        state = start(position.ravel(), dense_mass=dense_mass, rng_key=key, **tuning)
        state = jax.lax.fori_loop(0, steps, lambda _, state: advance(state), state)
        tuned = state.adapt_state
        return NutsState(
            position=state.z.reshape(position.shape),
            step_size=jnp.asarray(tuned.step_size, position.dtype),
            inverse_mass=tuned.inverse_mass_matrix,
            diverging=state.diverging,
        )

    def init(position: Array, key: PRNGKeyArray) -> NutsState:
        return run(key, position, warmup, num_warmup=warmup, step_size=0.3)

    def step(key: PRNGKeyArray, state: NutsState) -> tuple[NutsState, None]:
        frozen = {"step_size": state.step_size, "inverse_mass_matrix": state.inverse_mass}
        return run(key, state.position, 1, num_warmup=0, adapt_step_size=False, adapt_mass_matrix=False, **frozen), None

    return make_kernel(init, step)
