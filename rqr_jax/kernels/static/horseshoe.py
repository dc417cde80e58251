"""Gibbs sampling of static roots under the regularized horseshoe (Nishimura and Suchard's form)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.static.linear_roots import LinearRoots
from rqr_jax.kernels.static.prior import RootPrior
from rqr_jax.kernels.sweep import SweepInfo, Turn, gibbs_sweep, starting_rate_factor
from rqr_jax.storage.records import storable


@storable("shrinkage")
class Shrinkage(NamedTuple):
    """``βⱼ ~ N(0, τ²λⱼ²)`` times ``N(0 | βⱼ, ζ²)`` where ``shrunk`` is 1, with ``λⱼ ~ C⁺(0, 1)``.

    ``τ ~ C⁺(0, global_scale)``. ``ζ`` is ``slab_sd``, or with ``slab_df`` degrees of freedom
    ``ζ² ~ InverseGamma(df/2, df·slab_sd²/2)``, which has no proper target under a tilt.
    """

    shrunk: Float[Array, " columns"]
    global_scale: Scalar
    slab_sd: Scalar
    slab_df: Scalar | None = None


@storable("horseshoe-state")
class HorseshoeState(NamedTuple):
    """Each root has its own scales. All but the rate have a leading axis of 2."""

    position: Float[Array, "2 columns"]
    local_variances: Float[Array, "2 columns"]
    global_variance: Float[Array, " 2"]
    slab_variance: Float[Array, " 2"]
    rate_factor: Scalar | None = None


def _draw_scales(key: PRNGKeyArray, prior: Shrinkage, beta: Array, own: HorseshoeState) -> HorseshoeState:
    """Each half-Cauchy is an inverse gamma with an inverse-gamma scale."""
    local_key, mixing_key, global_key, slab_key = jax.random.split(key, 4)
    dtype = beta.dtype
    count = prior.shrunk.sum()
    halves = prior.shrunk * beta**2 / 2
    # Variances stay far from under- and overflow, which single precision could otherwise reach.
    limit = float(jnp.finfo(dtype).max) ** 0.4

    def inverse_gamma(scale: Array, variate: Array) -> Array:
        return jnp.clip(scale / variate, 1 / limit, limit)

    mixing, variate = jax.random.exponential(local_key, (2, len(beta)), dtype)
    local = inverse_gamma(mixing / (1 + 1 / own.local_variances) + halves / own.global_variance, variate)
    mixing = jax.random.exponential(mixing_key, dtype=dtype) / (prior.global_scale**-2 + 1 / own.global_variance)
    variate = jax.random.gamma(global_key, (count + 1) / 2, dtype=dtype)
    overall = inverse_gamma(mixing + jnp.sum(halves / local), variate)
    slab = own.slab_variance
    if prior.slab_df is not None:
        variate = jax.random.gamma(slab_key, (prior.slab_df + count) / 2, dtype=dtype)
        slab = inverse_gamma(prior.slab_df * prior.slab_sd**2 / 2 + halves.sum(), variate)
    return HorseshoeState(position=beta, local_variances=local, global_variance=overall, slab_variance=slab)


def horseshoe_gibbs(model: LinearRoots, target: Target, prior: Shrinkage) -> Kernel[HorseshoeState, SweepInfo]:
    """`static_gibbs`, with the horseshoe's precision added to that of ``model``, whose prior mean is 0 where shrunk.

    >>> from rqr_jax import kernels
    >>> X = jnp.column_stack([jnp.ones(50), jnp.linspace(-1, 1, 50)])
    >>> model = kernels.make_regression(X, prior_precision=jnp.diag(jnp.array([0.01, 0.0])))
    >>> prior = kernels.Shrinkage(jnp.array([0.0, 1.0]), global_scale=0.1, slab_sd=2.0)
    >>> gibbs = kernels.horseshoe_gibbs(model, kernels.make_target(jnp.sin(jnp.arange(50.0)), rate=1.0), prior)
    >>> gibbs.step(jax.random.key(0), gibbs.init(jnp.array([[-1.0, 0], [1.0, 0]])))[0].global_variance.shape
    (2,)
    """
    if model.prior.is_joint:
        raise ValueError("The horseshoe needs independent roots. Leave half_width out of make_regression.")

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> HorseshoeState:
        position = model.checked_position(position, target.y)
        overall = jnp.full(2, prior.global_scale**2, position.dtype)
        return HorseshoeState(
            position=position,
            # Local scales start wide enough for their coefficients, or the first draw would wipe out the start.
            local_variances=1 + position**2 / overall[:, None],
            global_variance=overall,
            slab_variance=jnp.full(2, prior.slab_sd**2, position.dtype),
            rate_factor=starting_rate_factor(target),
        )

    def draw(key: PRNGKeyArray, turn: Turn[HorseshoeState]) -> HorseshoeState:
        own = turn.own
        normal_key, scale_key = jax.random.split(key)
        precision = prior.shrunk * (1 / (own.global_variance * own.local_variances) + 1 / own.slab_variance)
        law = model.prior.location
        given = model._replace(prior=RootPrior(law._replace(precision=law.precision + jnp.diag(precision))))
        noise = jax.random.normal(normal_key, precision.shape, precision.dtype)
        beta = given.solve(turn.sites, turn.root, turn.other.position, noise)
        return _draw_scales(scale_key, prior, beta, own)

    def step(key: PRNGKeyArray, state: HorseshoeState) -> tuple[HorseshoeState, SweepInfo]:
        roots = state._replace(rate_factor=None)
        roots, info = gibbs_sweep(key, target, roots, lambda own: model.values(own.position), draw)
        return roots._replace(rate_factor=info.rate_factor), info

    return make_kernel(init, step)
