"""How a block of the zoo tells `rqr.Gibbs` which of its sites it may draw. Other samplers take no notice."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import distributions
from numpyro.primitives import apply_stack

from rqr_jax.kernels.dynamic.nuts import plain_states
from rqr_jax.kernels.dynamic.paths import Paths

ROLE = "rqr_role"
LINEAR = "linear"
PATH = "path"


def standard_normals(name: str, shape: tuple[int, ...], role: str | None) -> Array:
    return jnp.asarray(
        numpyro.sample(name, distributions.Normal(validate_args=False).expand(shape).to_event(), infer={ROLE: role})
    )


def linear_site(name: str, *shape: int) -> Array:
    """Standard normal coefficients, in which the block's share of the roots is linear."""
    return standard_normals(name, shape, LINEAR)


def path_values(paths: Paths, shocks: Array) -> Array:
    """([2,] times) from shocks ([2,] times + 1, states), by a recursion that can be differentiated."""
    if shocks.ndim > 2:
        return jax.vmap(partial(path_values, paths))(shocks)
    return paths.system.values(plain_states(paths.system, shocks))


def path_site(name: str, paths: Paths, *leading: int) -> Array:
    """The values (*leading, times) of paths whose shocks are the site. A handler may give the values itself."""
    times, states = paths.system.f.shape
    shocks = standard_normals(name, (*leading, times + 1, states), PATH)
    message = {"type": PATH, "fn": path_values, "args": (paths, shocks), "kwargs": {}, "value": None}
    return jnp.asarray(apply_stack(message)["value"])
