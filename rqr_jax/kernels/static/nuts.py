"""NUTS for static roots."""

from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.nuts import NutsState, nuts
from rqr_jax.kernels.static.linear_roots import LinearRoots


def static_nuts(model: LinearRoots, target: Target, warmup: int = 500) -> Kernel[NutsState, None]:
    """The target of `static_gibbs`, by NumPyro's NUTS. ``init(position, key)`` runs the warm-up."""
    # A dense mass matrix is only as good as the draws that estimate it.
    dense_mass = warmup >= 20 * len(model.columns)
    kernel = nuts(target, model.values, model.prior_energy, warmup, dense_mass)

    def init(position: ArrayLike, key: PRNGKeyArray) -> NutsState:
        return kernel.init(model.checked_position(position, target.y), key)

    return make_kernel(init, kernel.step)
