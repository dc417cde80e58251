"""Roots ``m ∓ h`` whose midpoint and half-width are sums of blocks, with standard normal coefficients."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rqr_jax.core.arrays import NumpyOrJax, PerRow, Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.additive.anchor import Anchor
from rqr_jax.kernels.additive.arrow import Arrow, Colouring
from rqr_jax.kernels.additive.blocks import Block, by_block, side_values
from rqr_jax.kernels.midpoints import half_width_slopes, midpoint_slopes, row_energies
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
    ``curvature``. The deviations are those of each row's ends, as the dense coefficients move and as its group does.
    """

    colouring: Colouring | None
    curvature: Arrow | None
    dense_sd: NumpyOrJax
    group_sd: NumpyOrJax


class RowValues(NamedTuple):
    """``offset`` is the anchor's."""

    midpoint: PerRow
    half_width: PerRow
    offset: Scalar


class AdditiveRoots(NamedTuple):
    """At the position ``origin`` the midpoint is 0 and the half-width is ``half_width``.

    The first block is the midpoint's dense one. Its last column is zero, and its coefficient is the anchor's offset.
    If there are blocks of groups, the largest is the last block.
    """

    blocks: tuple[Block, ...]
    origin: NumpyOrJax
    half_width: NumpyOrJax
    anchor: Anchor
    scales: SampledScales | None

    def values(self, position: Position) -> RowValues:
        """In the dtype of the columns."""
        moves = by_block(self.blocks, (position - self.origin).astype(self.blocks[0].columns.dtype))
        return RowValues(
            midpoint=jnp.asarray(side_values(self.blocks, moves, on_width=False)),
            half_width=jnp.asarray(self.half_width + side_values(self.blocks, moves, on_width=True)),
            offset=jnp.asarray(moves[0][0, -1]),
        )

    def row_energies(self, target: Target, values: RowValues) -> PerRow:
        """Of the loss and the anchor."""
        of_anchor = self.anchor.row_energies(target.y, values.midpoint, values.offset)
        return row_energies(target, values.midpoint, values.half_width) + of_anchor

    def row_slopes(self, target: Target, values: RowValues, blur: PerRow, on_width: bool) -> PerRow:
        """Of `row_energies`, by the half-width or else by the midpoint, with each kink spread over ``blur``."""
        if on_width:
            return half_width_slopes(target, values.midpoint, values.half_width, blur)
        of_anchor = self.anchor.slopes(target.y, values.midpoint, values.offset)
        return midpoint_slopes(target, values.midpoint, values.half_width, blur) + of_anchor

    def slopes(self, target: Target, position: Position, blur: PerRow) -> Position:
        """Of the sum of `row_energies`, by the position."""
        values = self.values(position)
        by_side = {on_width: self.row_slopes(target, values, blur, on_width) for on_width in (False, True)}
        first, *others = (block.totals(by_side[block.on_width]).ravel() for block in self.blocks)
        by_offset = -jnp.sum(self.anchor.slopes(target.y, values.midpoint, values.offset) * self.anchor.column)
        return jnp.concat([first[:-1], by_offset[None], *others])
