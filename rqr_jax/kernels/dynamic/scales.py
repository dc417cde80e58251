"""Updates of the learned component scales ``q``, where ``Wₜ = blockdiag(qⱼ·Qⱼₜ)`` for both roots.

Given every increment ``q`` is known almost exactly, so the conjugate draw barely moves. Given every
standardized increment instead, the data pin it down. The interweaving step takes the middle: it holds each path
at knots, which the data know, and rescales the bridges between the knots, which they hardly see. The right
spacing is unknown, so it runs at several, the last with no knots at all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import select
from rqr_jax.kernels.dynamic.paths import Path, Paths, Scales
from rqr_jax.runtime.lapack import one_matrix_at_a_time
from rqr_jax.statespace.system import System

KNOT_SPACINGS = (16, 128)
_PROPOSALS = 4


def _rescale(system: System, shocks: Array, held: Array, ratios: Scales) -> Array:
    """New shocks that leave the increments of the part ``held`` as they were when ``√q`` grows by ``ratios``."""
    return shocks.at[:, 1:].add(held * ((1 / ratios - 1) @ system.membership)[None, None])


def draw_conjugate(key: PRNGKeyArray, model: Paths, paths: Path, scales: Scales) -> tuple[Path, Scales]:
    """``qⱼ ~ IG(aⱼ + T·nⱼ, bⱼ + ½ΣdᵀQ⁻¹d)``, over both roots and the ``nⱼ`` directions that have noise."""
    assert model.scale_prior is not None and paths.shocks is not None
    system = model.system
    prior = model.scale_prior
    used = system.noise.apply_each(jnp.ones_like(system.f), transposed=True) != 0
    used = jnp.where(used, model.live[:, None], 0)
    held = paths.shocks[:, 1:] * used[None]
    energy = scales * (system.membership @ jnp.sum(held**2, (0, 1))) / 2
    shape = prior.shape + system.membership @ used.sum(0)
    drawn = (prior.rate + energy) / jax.random.gamma(key, shape, dtype=scales.dtype)
    return paths._replace(shocks=_rescale(system, paths.shocks, held, jnp.sqrt(drawn / scales))), drawn


def knot_basis(system: System, spacing: int) -> Float[Array, "components states spacing*states"]:
    """For each component, orthonormal (or zero) rows that span how a stretch's shocks move its last state.

    It is built from the first time's matrices. If they vary the update is still exact, and only mixes less well.
    """
    time = jnp.int32(0)
    states = len(system.m0)
    factor = system.noise.apply(time, jnp.eye(states, dtype=system.f.dtype))
    _, reach = jax.lax.scan(lambda M, _: (system.G.apply(time, M), M), factor, length=spacing, reverse=True)
    effects = jnp.einsum("tik,jk->jitk", reach, system.membership).reshape(-1, states, spacing * states)
    sizes = jnp.linalg.norm(effects, axis=2, keepdims=True)
    svd = one_matrix_at_a_time(lambda matrix: jnp.linalg.svd(matrix, full_matrices=False))
    _, values, rows = jax.vmap(svd)(effects / jnp.where(sizes > 0, sizes, 1))
    return jnp.where(values[..., None] > 1e-4, rows, 0)


def _knot_part(model: Paths, shocks: Array, basis: Array | None) -> tuple[Array, Scales]:
    """The part of the shocks (2, rows, states) that moves the knots, and its dimension in each component."""
    if basis is None:
        return jnp.zeros_like(shocks), jnp.zeros(len(model.system.component_sizes), shocks.dtype)
    rows, states = shocks.shape[1:]
    spacing = basis.shape[2] // states
    whole = rows // spacing * spacing
    live = model.live[spacing - 1 : whole : spacing]
    flat = basis.reshape(-1, basis.shape[2])
    scores = shocks[:, :whole].reshape(2, -1, spacing * states) @ flat.T * live[None, :, None]
    part = jnp.pad((scores @ flat).reshape(2, whole, states), [(0, 0), (0, rows - whole), (0, 0)])
    return part, 2 * live.sum() * jnp.round(jnp.sum(basis**2, (1, 2)))


class _Point(NamedTuple):
    """Where a Metropolis chain stands: the log of each scale over its old value, and the energy there."""

    log_ratios: Scales
    energy: Scalar


def interweave(
    key: PRNGKeyArray, model: Paths, target: Target, paths: Path, scales: Scales, basis: Array | None
) -> tuple[Path, Scales]:
    """Metropolis steps on each ``log q``, with the latent weights integrated out. No ``basis`` means no knots."""
    assert model.scale_prior is not None and paths.shocks is not None
    system = model.with_scales(scales).system
    count = len(scales)
    held, dimension = _knot_part(model, paths.shocks[:, 1:], basis)
    shape = model.scale_prior.shape + dimension / 2
    rate = model.scale_prior.rate / scales + system.membership @ jnp.sum(held**2, (0, 1)) / 2

    def bridge(shocks: Array, member: Array) -> Array:
        _, increments = system.unpack(jnp.pad(shocks * member[None], [(1, 0), (0, 0)]))
        return system.path_from(jnp.zeros_like(member), increments)

    bridges = jax.vmap(jax.vmap(bridge, (0, None)), (None, 0))(paths.shocks[:, 1:] - held, system.membership)
    roots = jax.vmap(system.values)(paths.states)
    moves = jax.vmap(jax.vmap(system.values))(bridges)

    def point_at(log_ratios: Scales) -> _Point:
        moved = roots + sum(jnp.expm1(log_ratios[j] / 2) * moves[j] for j in range(count))
        energy = target.energy(*moved) + jnp.sum(shape * log_ratios + rate * jnp.expm1(-log_ratios))
        return _Point(log_ratios=log_ratios, energy=energy)

    def propose(current: _Point, item: tuple[Scales, Scalar]) -> tuple[_Point, None]:
        step, allowance = item
        candidate = point_at(current.log_ratios + step)
        return select(candidate.energy < current.energy + allowance, candidate, current), None

    # The data only narrow the conditional, so step sizes run down from its width without them.
    step_key, size_key, accept_key = jax.random.split(key, 3)
    size = (_PROPOSALS * count,)
    dtype = scales.dtype
    lengths = jax.random.normal(step_key, size, dtype) * jnp.exp(jax.random.uniform(size_key, size, dtype, -1, 1.2))
    steps = lengths[:, None] * jnp.tile(jnp.diag(1 / jnp.sqrt(shape + 0.5)), (_PROPOSALS, 1))
    allowances = jax.random.exponential(accept_key, size, dtype)
    last, _ = jax.lax.scan(propose, point_at(jnp.zeros_like(scales)), (steps, allowances))
    ratios = jnp.exp(last.log_ratios / 2)
    states = paths.states + sum((ratios[j] - 1) * bridges[j] for j in range(count))
    return Path(shocks=_rescale(system, paths.shocks, held, ratios), states=states), scales * ratios**2
