"""Blocks and arrow matrices against the dense matrices that they stand for."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rqr_jax.inference.additive.gram import gram, moments
from rqr_jax.kernels.additive.blocks import Block, by_block, side_values

ROWS = 30


def random_blocks(rng, shapes):
    """With their dense matrix (rows, size)."""
    blocks = [Block(columns=rng.normal(size=(3, ROWS)))]
    dense = [blocks[0].columns.T]
    for levels, columns in shapes:
        block = Block(columns=rng.normal(size=(columns, ROWS)), level=rng.integers(levels, size=ROWS), levels=levels)
        blocks.append(block)
        dense.append((np.eye(levels)[block.level][:, :, None] * block.columns.T[:, None, :]).reshape(ROWS, -1))
    return blocks, np.hstack(dense)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.lists(st.tuples(st.integers(2, 9), st.integers(1, 3)), max_size=3))
def test_the_arrow_is_the_dense_gram_matrix(seed, shapes):
    rng = np.random.default_rng(seed)
    blocks, X = random_blocks(rng, shapes)
    weights = rng.exponential(size=ROWS)
    vector, diagonal = rng.exponential(size=(2, X.shape[1]))
    precision = X.T @ (weights[:, None] * X) + np.diag(diagonal)
    arrow = gram(blocks, weights).plus_diagonal(diagonal)
    colouring = arrow.colouring()
    T = colouring.times(np.eye(len(vector))).T

    np.testing.assert_allclose(side_values(blocks, by_block(blocks, vector), on_width=False), X @ vector, atol=1e-9)
    np.testing.assert_allclose(moments(blocks, weights), weights @ X, atol=1e-9)
    np.testing.assert_allclose(arrow.times(vector), precision @ vector, atol=1e-9)
    np.testing.assert_allclose(T @ T.T @ precision, np.eye(len(vector)), atol=1e-8)
    np.testing.assert_allclose(colouring.transposed_times(vector), vector @ T, atol=1e-9)
    np.testing.assert_allclose(2 * colouring.log_determinant, -np.linalg.slogdet(precision).logabsdet, atol=1e-8)
