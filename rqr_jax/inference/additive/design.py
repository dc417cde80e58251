"""The columns of additive roots at some rows, before any prior is put on them."""

from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, RowSelection
from rqr_jax.kernels.additive.blocks import Block, by_block, side_values

NO_PENALTY = -1


class Design(NamedTuple):
    """One dense block, and then the blocks of groups by rising size.

    The dense columns that share a ``penalty`` have one prior deviation, which is learned. Those with `NO_PENALTY`
    keep their ``sd``, which for the others is a first guess. Each block of groups has a learned covariance. Its rows
    of groups that the fit did not see have zero columns, and are in its entry of ``new_groups`` instead.
    """

    blocks: tuple[Block, ...]
    penalty: Indices
    sd: Floats
    new_groups: tuple[Block | None, ...]

    @property
    def rows(self) -> int:
        return self.blocks[0].columns.shape[1]

    def at(self, rows: RowSelection) -> Self:
        new_groups = tuple(None if block is None else block.at(rows) for block in self.new_groups)
        return self._replace(blocks=tuple(block.at(rows) for block in self.blocks), new_groups=new_groups)

    def values(self, coefficients: Floats) -> Floats:
        on_width = self.blocks[0].on_width
        return np.asarray(side_values(self.blocks, by_block(self.blocks, coefficients), on_width=on_width))


class Designs(NamedTuple):
    midpoint: Design
    width: Design

    def at(self, rows: RowSelection) -> Self:
        return self._replace(midpoint=self.midpoint.at(rows), width=self.width.at(rows))

    @property
    def block_order(self) -> list[int]:
        """Where the roots' blocks are among the midpoint's and then the width's: dense ones first, the largest last."""
        blocks = (*self.midpoint.blocks, *self.width.blocks)
        return sorted(range(len(blocks)), key=lambda place: 0 if blocks[place].level is None else blocks[place].size)
