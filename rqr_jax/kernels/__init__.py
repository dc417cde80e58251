"""Pure JAX samplers for your own ``jit``, ``scan`` and ``vmap``.

Each gives BlackJAX's pair, ``init(position) -> state`` and ``step(key, state) -> (state, info)``, follows
the caller's dtype and checks shapes only. On a CPU, keys made with ``impl="philox4x32"`` are fastest.
"""

from rqr_jax.core.latent import draw_weights
from rqr_jax.core.target import Target, make_target
from rqr_jax.kernels.base import Kernel
from rqr_jax.kernels.dynamic.gibbs import dynamic_gibbs
from rqr_jax.kernels.dynamic.nuts import dynamic_nuts, shared_nuts
from rqr_jax.kernels.dynamic.paths import Paths, make_paths
from rqr_jax.kernels.dynamic.shared_gibbs import shared_gibbs
from rqr_jax.kernels.dynamic.shared_roots import Shared
from rqr_jax.kernels.ecm import dynamic_ecm, shared_ecm, static_ecm
from rqr_jax.kernels.online import OnlineRoots, online_update
from rqr_jax.kernels.static.gibbs import static_gibbs
from rqr_jax.kernels.static.hmc import static_hmc
from rqr_jax.kernels.static.horseshoe import Shrinkage, horseshoe_gibbs
from rqr_jax.kernels.static.linear_roots import LinearRoots, make_regression
from rqr_jax.kernels.static.nuts import static_nuts
from rqr_jax.kernels.static.vb import static_vb

__all__ = [
    "Kernel",
    "LinearRoots",
    "OnlineRoots",
    "Paths",
    "Shared",
    "Shrinkage",
    "Target",
    "draw_weights",
    "dynamic_ecm",
    "dynamic_gibbs",
    "dynamic_nuts",
    "horseshoe_gibbs",
    "make_paths",
    "make_regression",
    "make_target",
    "online_update",
    "shared_ecm",
    "shared_gibbs",
    "shared_nuts",
    "static_ecm",
    "static_gibbs",
    "static_hmc",
    "static_nuts",
    "static_vb",
]
