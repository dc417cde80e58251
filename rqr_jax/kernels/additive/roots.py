"""Roots ``m ∓ h`` whose midpoint and half-width are sums of blocks, with standard normal coefficients."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rqr_jax.core.arrays import NumpyOrJax, PerRow
from rqr_jax.kernels.additive.arrow import Arrow, Colouring
from rqr_jax.kernels.additive.blocks import Block, by_block, side_values
from rqr_jax.storage.records import storable

Position = Float[Array, " size"]
Scales = Float[Array, " scales"]


@storable("sampled-scales")
class SampledScales(NamedTuple):
    """Factors on the prior deviation of some coefficients. Each is uniform up to its ``bound``, which allows a tilt."""

    of_coefficient: NumpyOrJax  # (size,): which scale each coefficient has, or one past the last for none.
    bound: NumpyOrJax
    log_sd: NumpyOrJax  # Roughly, of each scale's posterior.

    def deviations(self, scales: Scales) -> Position:
        return jnp.append(scales, 1)[self.of_coefficient]


class Guide(NamedTuple):
    """A Gaussian that is near the posterior. Any guide is exact, and a good one is quick.

    ``colouring`` is its factor if the scales are frozen. Otherwise it is made for each draw's scales, from the loss's
    ``curvature``. The two deviations are those of each row's ends, as the dense coefficients move and as its group does.
    """

    colouring: Colouring | None
    curvature: Arrow | None
    dense_sd: NumpyOrJax
    group_sd: NumpyOrJax


class AdditiveRoots(NamedTuple):
    """At the position ``origin`` the midpoint is 0 and the half-width is ``half_width``.

    If there are blocks of groups, the largest is the last block.
    """

    blocks: tuple[Block, ...]
    origin: NumpyOrJax
    half_width: NumpyOrJax
    scales: SampledScales | None

    def values(self, position: Position) -> tuple[PerRow, PerRow]:
        """The midpoint and the half-width, in the dtype of the columns."""
        moves = by_block(self.blocks, (position - self.origin).astype(self.blocks[0].columns.dtype))
        midpoint = side_values(self.blocks, moves, on_width=False)
        return jnp.asarray(midpoint), jnp.asarray(self.half_width + side_values(self.blocks, moves, on_width=True))
