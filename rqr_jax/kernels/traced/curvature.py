"""The Gauss–Newton curvature of a traced model at a point: its prior's, plus that of Gaussian sites on both roots.

A model with few sites gets the whole matrix. A larger one gets its diagonal, and conjugate gradients.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg
from jaxtyping import Float

from rqr_jax.core.arrays import BothRoots, NumpyOrJax, PerRow

_MOST_DENSE_SIZE = 600
_MOST_DENSE_VALUES = 20_000_000
_MOST_CG_STEPS = 100
_CG_TOLERANCE = 1e-5

Vectors = Float[Array, "count size"]


def is_dense(size: int, rows: int) -> bool:
    return size <= _MOST_DENSE_SIZE and size * rows <= _MOST_DENSE_VALUES


def colouring(precision: NumpyOrJax) -> NumpyOrJax:
    """``C`` with ``CCᵀ`` the inverse of a precision (..., size, size), once its eigenvalues are made positive.

    It is the square root that stays nearest to the sites' own axes, so a diagonal mass matrix still means something.
    """
    xp = precision.__array_namespace__()
    diagonal = abs(xp.linalg.diagonal(precision))
    sd = xp.where(diagonal > 0, diagonal, 1) ** -0.5
    values, vectors = xp.linalg.eigh(precision * sd[..., None] * sd[..., None, :])
    values = xp.maximum(abs(values), 100 * xp.finfo(values.dtype).eps)
    return sd[..., None] * ((vectors * values[..., None, :] ** -0.5) @ vectors.mT)


class Linearized(NamedTuple):
    """``push`` is the roots' derivative, and ``bend`` the prior's Hessian, each times a vector.

    No site's own curvature counts as less than its ``floor``.
    """

    push: Callable[[Array], BothRoots]
    bend: Callable[[Array], Array]
    weights: PerRow
    floor: Array

    def pull(self, forces: BothRoots) -> Array:
        (pulled,) = jax.linear_transpose(self.push, self.floor)(forces)
        return pulled


class Curvature(NamedTuple):
    """Of the prior, and of each root's sites: matrices (size, size) or else diagonals."""

    prior: NumpyOrJax
    of_roots: NumpyOrJax


class Solution(NamedTuple):
    solved: Vectors  # The covariance times each vector that was asked for.
    draws: Vectors
    curvature: Curvature
    reaches_roots: Array  # Which sites the roots depend on here.


class Normals(NamedTuple):
    by_site: Vectors
    by_root: Float[Array, "probes 2 rows"] | None  # Only conjugate gradients need these.


def _by_matrix(model: Linearized, vectors: Vectors, normals: Normals) -> Solution:
    identity = jnp.eye(len(model.floor), dtype=model.floor.dtype)
    columns = (jax.vmap(model.push)(identity) * jnp.sqrt(model.weights)).swapaxes(0, 1)
    prior = jax.vmap(model.bend)(identity)
    prior += jnp.diag(jnp.where(jnp.abs(prior.diagonal()) < model.floor, model.floor - prior.diagonal(), 0))
    of_roots = columns @ columns.mT
    colour = colouring(prior + of_roots.sum(0))
    return Solution(
        solved=vectors @ colour @ colour.T,
        draws=normals.by_site @ colour.T,
        curvature=Curvature(prior=prior, of_roots=of_roots),
        reaches_roots=of_roots.sum(0).diagonal() > 0,
    )


def _by_gradients(model: Linearized, vectors: Vectors, normals: Normals, is_low_rank: bool) -> Solution:
    """The sites of a state path add a few large eigenvalues to the prior's, which their diagonal would spread out."""
    assert normals.by_root is not None
    pulled = jax.vmap(model.pull)(normals.by_root * jnp.sqrt(model.weights))
    of_sites = jnp.mean(pulled**2, axis=0)

    def diagonal_within(part: Array) -> Array:
        signs = part * jnp.sign(normals.by_site)
        return jnp.abs(jnp.mean(signs * jax.vmap(model.bend)(signs), axis=0))

    # Probed together, a group scale's own curvature would drown in its ties to all the groups.
    prior = jnp.maximum(diagonal_within(of_sites > 0) + diagonal_within(of_sites == 0), model.floor)
    prior = jnp.where(prior + of_sites > 0, prior, 1)
    diagonal = jnp.where(is_low_rank & (prior > 0), prior, prior + of_sites)

    def solve(vector: Array) -> Array:
        def product(along: Array) -> Array:
            return prior * along + model.pull(model.weights * model.push(along))

        solved, _ = cg(product, vector, M=lambda along: along / diagonal, tol=_CG_TOLERANCE, maxiter=_MOST_CG_STEPS)
        return solved

    solved = jax.vmap(solve)(jnp.concat([vectors, pulled[: len(normals.by_site)] + jnp.sqrt(prior) * normals.by_site]))
    return Solution(
        solved=solved[: len(vectors)],
        draws=solved[len(vectors) :],
        curvature=Curvature(prior=prior, of_roots=jnp.stack([of_sites / 2] * 2)),
        reaches_roots=of_sites > 0,
    )


def solution(model: Linearized, vectors: Vectors, normals: Normals, has_paths: bool) -> Solution:
    if normals.by_root is None:
        return _by_matrix(model, vectors, normals)
    return _by_gradients(model, vectors, normals, is_low_rank=has_paths)
