"""Metropolis steps on the sampled scales, which carry the coefficients along.

The coefficients keep their place in the guide as the scale changes it. If the guide were the posterior, that would be a
step with the coefficients integrated out, which mixes whether the rows or the prior hold them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.additive.arrow import Arrow, Colouring
from rqr_jax.kernels.additive.roots import AdditiveRoots, Guide, Position, Scales
from rqr_jax.kernels.base import select

_PROPOSALS = 3
# The steps are log-uniform between these multiples of a scale's rough posterior deviation.
_STEP_RANGE = (0.7, 3.0)


def _precision_at(roots: AdditiveRoots, guide: Guide, scales: Scales) -> Arrow:
    assert roots.scales is not None and guide.curvature is not None
    return guide.curvature.plus_diagonal(roots.scales.deviations(scales) ** -2)


def colouring_at(roots: AdditiveRoots, guide: Guide, scales: Scales | None) -> Colouring:
    if scales is not None:
        return _precision_at(roots, guide, scales).colouring()
    assert guide.colouring is not None
    return guide.colouring


class _Point(NamedTuple):
    position: Position
    scales: Scales
    energy: Scalar  # Of the log scales and the guide's variates.


def moved_scales(
    key: PRNGKeyArray, roots: AdditiveRoots, guide: Guide, target: Target, position: Position, scales: Scales
) -> tuple[Position, Scales]:
    prior = roots.scales
    assert prior is not None
    information = _precision_at(roots, guide, jnp.ones_like(scales)).times(roots.origin)
    precision = _precision_at(roots, guide, scales)
    colouring = precision.colouring()
    variates = colouring.transposed_times(precision.times(position) - information)

    def point(position: Position, scales: Scales, colouring: Colouring) -> _Point:
        deviations = prior.deviations(scales)
        of_prior = jnp.sum((position / deviations) ** 2 / 2 + jnp.log(deviations)) - jnp.log(scales).sum()
        energy = roots.row_energies(target, roots.values(position)).sum() + of_prior - colouring.log_determinant
        return _Point(position=position, scales=scales, energy=jnp.where((scales < prior.bound).all(), energy, jnp.inf))

    def propose(current: _Point, item: tuple[Scales, Scalar]) -> tuple[_Point, None]:
        step, allowance = item
        scales = current.scales * jnp.exp(step)
        colouring = colouring_at(roots, guide, scales)
        position = colouring.times(colouring.transposed_times(information) + variates)
        candidate = point(jnp.asarray(position), scales, colouring)
        return select(candidate.energy < current.energy + allowance, candidate, current), None

    step_key, size_key, accept_key = jax.random.split(key, 3)
    count = (_PROPOSALS * len(scales),)
    dtype = scales.dtype
    sizes = jnp.exp(jax.random.uniform(size_key, count, dtype, *jnp.log(jnp.array(_STEP_RANGE, dtype))))
    lengths = sizes * jax.random.normal(step_key, count, dtype)
    steps = lengths[:, None] * jnp.tile(jnp.diag(prior.log_sd), (_PROPOSALS, 1))
    allowances = jax.random.exponential(accept_key, count, dtype)
    last, _ = jax.lax.scan(propose, point(position, scales, colouring), (steps, allowances))
    return last.position, last.scales
