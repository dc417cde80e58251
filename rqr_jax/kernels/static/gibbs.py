"""Gibbs sampling of static roots."""

from typing import NamedTuple

import jax
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.static.linear_roots import BothCoefficients, Coefficients, LinearRoots
from rqr_jax.kernels.sweep import SweepInfo, Turn, gibbs_sweep, starting_rate_factor
from rqr_jax.storage.records import storable


@storable("gibbs-state")
class GibbsState(NamedTuple):
    position: BothCoefficients
    rate_factor: Scalar | None = None


def static_gibbs(model: LinearRoots, target: Target) -> Kernel[GibbsState, SweepInfo]:
    """An exact sampler of ``prior(β₁, β₂)·exp(−Σ rate·loss)``, with positions (2, columns).

    Under independent priors the labels swap at random, so read the roots through `rqr.order`.

    >>> import jax.numpy as jnp
    >>> from rqr_jax import kernels
    >>> model = kernels.make_regression(jnp.ones((50, 1)), prior_precision=0.01)
    >>> gibbs = kernels.static_gibbs(model, kernels.make_target(jnp.linspace(-1, 1, 50), rate=2.0))
    >>> state, info = gibbs.step(jax.random.key(0), gibbs.init(jnp.array([[-1.0], [1.0]])))
    >>> state.position.shape
    (2, 1)
    """

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> GibbsState:
        return GibbsState(position=model.checked_position(position, target.y), rate_factor=starting_rate_factor(target))

    def draw(key: PRNGKeyArray, turn: Turn[Coefficients]) -> Coefficients:
        return model.solve(turn.sites, turn.root, turn.other, jax.random.normal(key, turn.own.shape, turn.own.dtype))

    def step(key: PRNGKeyArray, state: GibbsState) -> tuple[GibbsState, SweepInfo]:
        position, info = gibbs_sweep(key, target, state.position, model.values, draw, swaps=not model.prior.is_joint)
        return GibbsState(position=position, rate_factor=info.rate_factor), info

    return make_kernel(init, step)
