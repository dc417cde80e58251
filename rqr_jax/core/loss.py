"""The MT-RQR loss, its smoothed form, and the derivative of each.

All but `loss` and `order` take the ``gaps = y − root`` of both roots, shaped (..., 2, rows), in NumPy or JAX.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.checks import check_coverage
from rqr_jax.runtime.compiling import is_traced

_Factor = NumpyOrJax | float


def loss(y: ArrayLike, root1: ArrayLike, root2: ArrayLike, coverage: ArrayLike = 0.9, tilt: ArrayLike = 0.0) -> Array:
    """The loss of each row: ``e·(c − 1{e < 0}) − c·δ·(η₁ + η₂ − 2y)``, with ``e = (y − η₁)(y − η₂)``.

    The arguments broadcast, and the tilt δ is in the units of ``y``. A NaN response has zero loss and
    zero gradient. Traceable; the result has the dtype of the inputs.

    >>> print(loss(jnp.array([0.0, 2.0, jnp.nan]), -1.0, 1.0, coverage=0.75))
    [0.25 2.25 0.  ]
    """
    if not is_traced(coverage):
        coverage = check_coverage(coverage)
    y, root1, root2, tilt = map(jnp.asarray, (y, root1, root2, tilt))
    missing = jnp.isnan(y)
    gap1 = jnp.where(missing, 0, y - root1)
    gap2 = jnp.where(missing, 0, y - root2)
    product = gap1 * gap2
    return jnp.where(product < 0, coverage - 1, coverage) * product + coverage * tilt * (gap1 + gap2)


def order(root1: ArrayLike, root2: ArrayLike) -> tuple[Array, Array]:
    """``(lower, upper)``: the elementwise least and greatest of two unordered roots.

    >>> print(*order(jnp.array([1.0, 5.0]), jnp.array([2.0, 3.0])))
    [1. 3.] [2. 5.]
    """
    root1, root2 = jnp.asarray(root1), jnp.asarray(root2)
    return jnp.minimum(root1, root2), jnp.maximum(root1, root2)


def product_of(pair: NumpyOrJax) -> NumpyOrJax:
    """One root's values times the other's. Of the gaps this is ``e``, which is negative inside the interval."""
    return pair[..., 0, :] * pair[..., 1, :]


def of_other_root(pair: NumpyOrJax) -> NumpyOrJax:
    """In each root's place, the values of the other."""
    return pair[..., ::-1, :]


def midpoint_of(roots: NumpyOrJax) -> NumpyOrJax:
    return (roots[..., 0, :] + roots[..., 1, :]) / 2


def half_width_of(roots: NumpyOrJax) -> NumpyOrJax:
    """Negative where the first root is above the second."""
    return (roots[..., 1, :] - roots[..., 0, :]) / 2


def both_roots(midpoint: NumpyOrJax, half_width: NumpyOrJax) -> NumpyOrJax:
    """``midpoint ∓ half_width``, shaped (..., 2, rows)."""
    lower = midpoint - half_width
    return lower.__array_namespace__().stack([lower, midpoint + half_width], axis=-2)


def product_weights(is_inside: NumpyOrJax, coverage: _Factor, rate: _Factor) -> NumpyOrJax:
    """``rate·(c − 1{inside})``: what multiplies ``e`` in a row's rated loss."""
    return rate * is_inside.__array_namespace__().where(is_inside, coverage - 1, coverage)


def loss_slopes(
    gaps: NumpyOrJax, is_inside: NumpyOrJax, coverage: _Factor, tilt: _Factor = 0.0, rate: _Factor = 1.0
) -> NumpyOrJax:
    """The derivative of ``rate·loss`` by each root: ``−rate·[(c − 1{inside})·(y − η_other) + c·δ]``."""
    weights = product_weights(is_inside, coverage, rate)
    return -(_for_both_roots(weights) * of_other_root(gaps) + _for_both_roots(rate * coverage * tilt))


def smoothed_loss(gaps: NumpyOrJax, sizes: NumpyOrJax, coverage: _Factor, tilt: _Factor = 0.0) -> NumpyOrJax:
    """The loss with ``sizes`` in place of the gaps' absolute values.

    With ``sizes = √(gaps² + variance)`` it is smooth, and bounds the mean loss of roots with that variance.
    """
    first, second = gaps[..., 0, :], gaps[..., 1, :]
    return product_of(sizes) / 2 + (coverage - 0.5) * first * second + coverage * tilt * (first + second)


class SmoothedSlopes(NamedTuple):
    """The kinks' part of the ``values`` is ``pulls·signs``, where ``signs = gaps/sizes``. Curvature needs both."""

    values: NumpyOrJax
    pulls: NumpyOrJax
    signs: NumpyOrJax


def smoothed_slopes(
    gaps: NumpyOrJax, sizes: NumpyOrJax, coverage: _Factor, tilt: _Factor = 0.0, rate: _Factor = 1.0
) -> SmoothedSlopes:
    """The derivative of ``rate·smoothed_loss`` by each root, with the variance in the ``sizes`` held fixed."""
    rate = _for_both_roots(rate)
    pulls = rate / 2 * of_other_root(sizes)
    signs = gaps / sizes
    smooth_part = rate * ((coverage - 0.5) * of_other_root(gaps) + coverage * _for_both_roots(tilt))
    return SmoothedSlopes(values=-(pulls * signs + smooth_part), pulls=pulls, signs=signs)


def _for_both_roots(values: _Factor) -> _Factor:
    """Make room for the roots' axis in values (..., rows)."""
    return values if isinstance(values, float | int) or not values.ndim else values[..., None, :]
