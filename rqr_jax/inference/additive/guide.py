"""A Gaussian near the posterior of additive roots, from the law of the pilot's residuals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.additive.gram import gram, moments
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.kernels.additive.arrow import Arrow, Colouring, each_level
from rqr_jax.kernels.additive.blocks import Block, by_block, side_values
from rqr_jax.kernels.additive.roots import AdditiveRoots, Guide

_PROBES = 6


def mean_curvature(noise: Noise, ends: Floats) -> Floats:
    """The loss's Hessian (2, 2) by the midpoint and the half-width, for residuals whose interval has these ``ends``."""
    lower, upper = noise.curvatures(ends)
    return np.array([[lower + upper, upper - lower], [upper - lower, lower + upper]])


def _sides(blocks: Sequence[Block]) -> np.ndarray:
    return np.repeat([int(block.on_width) for block in blocks], [block.size for block in blocks])


def by_sides(blocks: Sequence[Block], rated_gram: Arrow, row_curvature: Floats) -> Arrow:
    """The curvature by the coefficients, where a row's by its midpoint and half-width is its rate times this (2, 2)."""
    dense = _sides(blocks)[: len(rated_gram.dense)]
    last = int(blocks[-1].on_width)
    return Arrow(
        dense=rated_gram.dense * row_curvature[np.ix_(dense, dense)],
        cross=rated_gram.cross * row_curvature[last, dense],
        levels=rated_gram.levels * row_curvature[last, last],
    )


def anchor_curvature(roots: AdditiveRoots) -> Arrow:
    first, *others = roots.blocks
    blocks = [replace(first, columns=np.vstack([first.columns[:-1], -roots.anchor.column])), *others]
    return by_sides(blocks, gram(blocks, np.asarray(roots.anchor.precision)), np.diag([1.0, 0.0]))


def shift_towards(blocks: Sequence[Block], colouring: Colouring, forces: Floats) -> Floats:
    """How far the guide's mean moves under ``forces`` (2, rows) on each row's midpoint and half-width."""
    information = np.concatenate([moments([block], forces[int(block.on_width)]) for block in blocks])
    return np.asarray(colouring.solve(information))


def guide(blocks: Sequence[Block], curvature: Arrow, colouring: Colouring, has_sampled_scales: bool) -> Guide:
    variates = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(colouring.dense)))
    moves = by_block(blocks, colouring.of_dense(variates))
    squares = sum(side_values(blocks, moves, on_width=on_width) ** 2 for on_width in (False, True))
    last = blocks[-1]
    group_sd = np.zeros(0)
    if last.level is not None:
        group_sd = np.linalg.norm(each_level(colouring.levels.mT[last.level], last.columns.T), axis=1)
    return Guide(
        colouring=None if has_sampled_scales else colouring,
        curvature=curvature if has_sampled_scales else None,
        dense_sd=np.sqrt(np.mean(squares, axis=0)),
        group_sd=group_sd,
    )
