"""Weighted products of blocks, with no dense array of rows × groups."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats
from rqr_jax.kernels.additive.arrow import Arrow
from rqr_jax.kernels.additive.blocks import Block


def _product(first: Block, second: Block, weights: Floats) -> Floats:
    """Shaped (first's size, second's size)."""
    if first.level is None and second.level is None:
        return np.asarray((first.columns * weights) @ second.columns.T)
    if first.level is None:
        return _product(second, first, weights).T
    if second.level is None:
        return np.asarray(_sparse(first, weights) @ second.columns.T)
    return np.asarray((_sparse(first, weights) @ _sparse(second, 1.0).T).toarray())


def _sparse(block: Block, weights: Floats | float) -> "scipy.sparse.csc_array":
    """A block of groups as a matrix (size, rows)."""
    assert block.level is not None
    count, rows = block.columns.shape
    places = count * block.level[:, None] + np.arange(count)
    entries = (block.columns * weights).T.ravel()
    return scipy.sparse.csc_array((entries, places.ravel(), count * np.arange(rows + 1)), (block.size, rows))


def moments(blocks: Sequence[Block], values: Floats) -> Floats:
    """Each coefficient's column times ``values``."""
    return np.concatenate(
        [block.columns @ values if block.level is None else _sparse(block, 1.0) @ values for block in blocks]
    )


def gram(blocks: Sequence[Block], weights: Floats) -> Arrow:
    """If the last block is of groups, they are the arrow's levels."""
    *dense_blocks, last = blocks
    if last.level is None:
        dense_blocks.append(last)
    ends = np.cumsum([block.size for block in dense_blocks])
    places = [slice(end - block.size, end) for block, end in zip(dense_blocks, ends, strict=True)]
    dense = np.empty((ends[-1], ends[-1]))
    for (first, rows), (second, columns) in combinations_with_replacement(zip(dense_blocks, places, strict=True), 2):
        dense[rows, columns] = _product(first, second, weights)
        dense[columns, rows] = dense[rows, columns].T
    if last.level is None:
        return Arrow(dense=dense, cross=np.zeros((0, 1, len(dense))), levels=np.zeros((0, 1, 1)))
    cross = np.hstack([_product(last, block, weights) for block in dense_blocks])
    levels = _product(last, Block(columns=last.columns), weights)
    return Arrow(dense=dense, cross=cross.reshape(*last.shape, -1), levels=levels.reshape(*last.shape, -1))
