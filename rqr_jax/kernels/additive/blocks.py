"""A block of columns that acts on the midpoint or on the half-width, in NumPy or JAX.

The coefficients of several blocks lie end to end in one vector, each block's level by level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from rqr_jax.core.arrays import NumpyOrJax, PerRow, RowSelection


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """``columns`` is (columns, rows). In a block of groups, each row uses the coefficients of its own ``level``."""

    columns: NumpyOrJax
    level: NumpyOrJax | None = None
    levels: int = field(default=1, metadata={"static": True})
    on_width: bool = field(default=False, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.levels, len(self.columns)

    @property
    def size(self) -> int:
        return self.levels * len(self.columns)

    def at(self, rows: RowSelection) -> Self:
        return replace(self, columns=self.columns[:, rows], level=None if self.level is None else self.level[rows])

    def values(self, coefficients: NumpyOrJax) -> NumpyOrJax:
        """(..., rows) from coefficients (..., levels, columns)."""
        if self.level is None:
            return coefficients[..., 0, :] @ self.columns
        return reduce(add, (coefficients[..., j][..., self.level] * row for j, row in enumerate(self.columns)))

    def by_level(self, values: PerRow) -> Array:
        """The sum of ``values`` over each level's rows."""
        assert self.level is not None
        return jax.ops.segment_sum(values, self.level, self.levels, mode="promise_in_bounds")

    def totals(self, values: PerRow) -> Array:
        """The transpose of `values`, shaped (levels, columns). Autodiff's own would copy the columns at each call."""
        if self.level is None:
            return jnp.matmul(self.columns, values)[None]
        return jnp.stack([self.by_level(row * values) for row in self.columns], axis=1)


def by_block(blocks: Sequence[Block], coefficients: NumpyOrJax) -> list[NumpyOrJax]:
    """Each block's coefficients (..., levels, columns), from all of them (..., size)."""
    ends = accumulate(block.size for block in blocks)
    return [
        coefficients[..., end - block.size : end].reshape(*coefficients.shape[:-1], *block.shape)
        for block, end in zip(blocks, ends, strict=True)
    ]


def side_values(blocks: Sequence[Block], coefficients: Sequence[NumpyOrJax], *, on_width: bool) -> NumpyOrJax:
    """What the blocks add to the half-width, or else to the midpoint."""
    pairs = zip(blocks, coefficients, strict=True)
    return reduce(add, (block.values(own) for block, own in pairs if block.on_width == on_width))
