"""Summarize the ends in compiled code, from a few draws at a time, so that rows × draws are never held at once.

XLA sorts slowly. So each edge of a credible band is found by counting the draws below a guess, which starts at the
normal law's quantile and moves until the count is right. It ends within the Monte Carlo error of the sorted draws'.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jaxtyping import PyTree

from rqr_jax.core.arrays import Floats, NumpyOrJax
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.runtime.chunks import largest_divisor
from rqr_jax.runtime.devices import platform

# On a CPU a group of draws has to stay in a core's cache.
_GROUP_VALUES = {"cpu": 2**18}
_ACCELERATOR_GROUP_VALUES = 2**26
_MOST_UNROLLED = 10
_MOST_COUNTS = 16
# In normal scores. If both first guesses are this close, the law is near enough to normal to finish from them.
_FIRST_TOLERANCE = 0.17
# Skewness hardly moves the edges of a band that is narrower than about 85%, so they cannot show that.
_LEAST_BEND = 1.0
_TOLERANCE = 0.02
# Fewer draws than this have a larger Monte Carlo error, and the tolerances grow with it.
_USUAL_DRAWS = 4000
_NEWTON_COUNTS = 3


class Stream(NamedTuple):
    """The roots at some rows are ``centre + function(by_draw, by_row)``, shaped (2, draws, rows).

    Every array in ``by_draw`` has the draws on its first axis, and the ``function`` works on any of them. It is
    compiled once, so it must not be a closure.
    """

    function: Callable[[PyTree, PyTree], NumpyOrJax]
    by_draw: PyTree
    by_row: PyTree
    centre: Floats

    def values(self) -> Floats:
        return np.add(self.function(self.by_draw, self.by_row), self.centre)


class Spread(NamedTuple):
    """Of each end, shaped (2, rows). ``band`` has a leading axis for its two edges."""

    mean: NumpyOrJax
    sd: NumpyOrJax
    band: NumpyOrJax


class Draws:
    """``values(some of by_draw)`` is shaped (2, draws, rows)."""

    def __init__(self, values: Callable[[PyTree], Array], by_draw: PyTree) -> None:
        self._values = values
        _, self.count, rows = jax.eval_shape(values, by_draw).shape
        size = largest_divisor(self.count, _GROUP_VALUES.get(platform(), _ACCELERATOR_GROUP_VALUES) // (2 * rows))
        self._groups = jax.tree.map(lambda each: each.reshape(-1, size, *each.shape[1:]), by_draw)
        self._unrolled = largest_divisor(size, _MOST_UNROLLED)

    def means(self, function: Callable[[Array], PyTree]) -> PyTree:
        """Over the draws, of arrays (..., draws, rows). Elementwise sums fuse with it, and reductions do not."""

        def summed(group: PyTree) -> PyTree:
            parts = map(function, jnp.split(self._values(group), self._unrolled, axis=1))
            return jax.tree.map(lambda *each: reduce(add, each), *parts)

        shapes = jax.eval_shape(summed, jax.tree.map(lambda groups: groups[0], self._groups))
        zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)
        totals, _ = jax.lax.scan(
            lambda so_far, group: (jax.tree.map(add, so_far, summed(group)), None), zeros, self._groups
        )
        return jax.tree.map(lambda total: total.sum(-2) / self.count, totals)

    def mean_and_variance(self) -> tuple[Array, Array]:
        # Taken about one draw, the squares lose nothing in single precision.
        origin = self._values(jax.tree.map(lambda groups: groups[0, :1], self._groups))
        rise, square = self.means(lambda values: (values - origin, (values - origin) ** 2))
        return origin[:, 0] + rise, jnp.maximum(square - rise**2, 0)


class _Search(NamedTuple):
    guess: Array
    least: Array
    greatest: Array
    is_found: Array
    counts: Array


def band(draws: Draws, mean: Array, sd: Array, levels: Array) -> Array:
    """The quantiles (2, 2, rows) at both ``levels``, of draws that have this ``mean`` and deviation."""
    wanted = ndtri(levels)[:, None, None]
    slack = min(max(math.sqrt(_USUAL_DRAWS / draws.count), 1), 2)
    bend = wanted**2 - 1
    odds = jnp.sqrt(levels / (1 - levels))[:, None, None]

    def counted(search: _Search) -> _Search:
        edges = search.guess[:, :, None]
        below = jnp.stack(draws.means(lambda values: [(values < edge).astype(values.dtype) for edge in edges]))
        rank = jnp.clip(below * draws.count - 0.5, 0.25, draws.count - 1.25)
        miss = wanted - ndtri(rank / (draws.count - 1))
        least = jnp.where(miss > 0, search.guess, search.least)
        greatest = jnp.where(miss > 0, search.greatest, search.guess)
        is_normal = (search.counts == 0) & (jnp.abs(miss).max(0) < slack * _FIRST_TOLERANCE) & (bend > _LEAST_BEND)
        is_near = is_normal | (jnp.abs(miss) < slack * _TOLERANCE)
        # By Cornish and Fisher's expansion, the misses' mean gives the skewness, and that the slope at each edge.
        slope = jnp.where(is_normal, 1 + 2 * wanted * miss.mean(0) / bend, 1)
        stepped = search.guess + sd * slope * miss
        is_useful = is_near | ((least < stepped) & (stepped < greatest) & (search.counts < _NEWTON_COUNTS))
        return _Search(
            guess=jnp.where(search.is_found, search.guess, jnp.where(is_useful, stepped, (least + greatest) / 2)),
            least=least,
            greatest=greatest,
            is_found=search.is_found | is_near | ~(greatest - least > _TOLERANCE * sd / 2),
            counts=search.counts + 1,
        )

    guess = mean + sd * wanted
    # Cantelli's inequality bounds the quantiles of any law.
    first = _Search(
        guess=guess, least=mean - sd / odds, greatest=mean + sd * odds, is_found=guess != guess, counts=jnp.int32(0)
    )
    return jax.lax.while_loop(
        lambda search: ~search.is_found.all() & (search.counts < _MOST_COUNTS), counted, first
    ).guess


@partial(jax.jit, static_argnums=0)
def spread_of_ends(function: Callable, by_draw: PyTree, by_row: PyTree, levels: Array) -> Spread:
    def ends(some: PyTree) -> Array:
        first, second = function(some, by_row).astype(jnp.float32)
        return jnp.stack([jnp.minimum(first, second), jnp.maximum(first, second)])

    draws = Draws(ends, by_draw)
    mean, variance = draws.mean_and_variance()
    sd = jnp.sqrt(variance)
    return Spread(mean=mean, sd=sd, band=band(draws, mean, sd, levels))


@partial(jax.jit, static_argnums=(0, 1))
def root_moments(function: Callable, power: int, by_draw: PyTree, by_row: PyTree) -> RootMoments:
    """As `RootMoments.of`, for a ``power`` of 1 or 2."""

    def sides(some: PyTree) -> Array:
        first, second = function(some, by_row).astype(jnp.float32)
        return jnp.stack([first + second, jnp.abs(second - first)]) / 2

    (midpoint, half_width), (variance, of_half_width) = Draws(sides, by_draw).mean_and_variance()
    half_width = half_width if power == 1 else jnp.sqrt(half_width**2 + of_half_width)
    return RootMoments(midpoint=midpoint, half_width=half_width, variance=variance)  # type: ignore[arg-type]
