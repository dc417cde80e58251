"""Mean-field variational Bayes for static roots: the sweep, on expected sites."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.loss import smoothed_loss
from rqr_jax.core.sites import Sites, Uncertain
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import DescentInfo, Kernel, make_kernel, refuse_learned_rate
from rqr_jax.kernels.static.linear_roots import BothCoefficients, Coefficients, LinearRoots
from rqr_jax.kernels.static.row_blocks import prior_curvature
from rqr_jax.kernels.sweep import Turn, alternate, stacked
from rqr_jax.runtime.lapack import one_matrix_at_a_time

_BOUND_TOLERANCE = 1e-5


class _Gaussian(NamedTuple):
    """A root's coefficients, whose covariance is ``factorᵀ·factor``."""

    mean: Coefficients
    factor: Float[Array, "columns columns"]


class VbState(NamedTuple):
    """Root ``k`` is ``N(position[k], factor[k]ᵀ·factor[k])``, and ``energy`` is minus the bound."""

    position: BothCoefficients
    factor: Float[Array, "2 columns columns"]
    energy: Scalar


def static_vb(model: LinearRoots, target: Target) -> Kernel[VbState, DescentInfo]:
    """Each step raises ``−Σ rate·[½√(U₁U₂) + (c − ½)u₁u₂ + cδ(u₁ + u₂)] − KL₁ − KL₂``, a bound on the evidence.

    Here ``u`` is a root's mean gap to ``y``, and ``U`` its mean square. The key is ignored. The spread is about half
    the posterior's.

    >>> from rqr_jax import kernels
    >>> model = kernels.make_regression(jnp.ones((50, 1)), prior_precision=0.01)
    >>> vb = kernels.static_vb(model, kernels.make_target(jnp.linspace(-1, 1, 50), rate=2.0))
    >>> start = vb.init(jnp.array([[-2.0], [2.0]]))
    >>> bool(vb.step(None, start)[0].energy < start.energy)
    True
    """
    refuse_learned_rate(target, "Variational Bayes")
    identity = jnp.eye(len(model.columns), dtype=target.y.dtype)

    def values(root: _Gaussian) -> Uncertain:
        return Uncertain(mean=model.values(root.mean), variance=jnp.sum(model.values(root.factor) ** 2, axis=0))

    def size(root: Uncertain) -> PerRow:
        return jnp.sqrt((target.y - root.mean) ** 2 + root.variance)

    def weigh(first: Uncertain, second: Uncertain) -> PerRow:
        return 0.5 / jnp.maximum(target.rate * size(first) * size(second), 1e-20)

    def conditional(turn: Turn[_Gaussian]) -> _Gaussian:
        lower, half = model.conditional(turn.sites, turn.root, turn.other.mean)
        factor = solve_triangular(lower, identity, lower=True)
        return _Gaussian(mean=half @ factor, factor=factor)

    def state_at(both: _Gaussian) -> VbState:
        roots = jax.vmap(values)(both)
        losses = smoothed_loss(target.y[None] - roots.mean, jax.vmap(size)(roots), target.coverage, target.tilt)
        spread = jnp.sum((both.factor @ model.prior.own_precision) * both.factor) / 2 - len(identity)
        log_sds = jnp.log(jnp.diagonal(both.factor, axis1=1, axis2=2))
        log_ratio = log_sds.sum() + one_matrix_at_a_time(jnp.linalg.slogdet)(prior_curvature(model.prior)).logabsdet / 2
        energy = target.rate @ losses + model.prior_energy(both.mean) + spread - log_ratio
        return VbState(position=both.mean, factor=both.factor, energy=energy)

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> VbState:
        position = model.checked_position(position, target.y)
        root = _Gaussian(mean=position[0], factor=identity)
        sites = Sites(precision=target.rate, information=target.rate)
        factor = conditional(Turn(root=0, sites=sites, own=root, other=root)).factor
        return state_at(_Gaussian(mean=position, factor=stacked(factor, factor)))

    def step(key: PRNGKeyArray | None, state: VbState) -> tuple[VbState, DescentInfo]:
        both = _Gaussian(mean=state.position, factor=state.factor)
        first, second = alternate(target, both, values, weigh, conditional)
        new = state_at(stacked(first, second))
        return new, DescentInfo(state.energy - new.energy < _BOUND_TOLERANCE)

    return make_kernel(init, step)
