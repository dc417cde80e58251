"""Draws of additive roots at any rows, those of new groups included."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats, NumpyOrJax, RowSelection
from rqr_jax.inference.additive.design import Design, Designs
from rqr_jax.inference.additive.prior import AdditivePrior
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.inference.streaming import Stream
from rqr_jax.kernels.additive.blocks import Block, by_block, side_values

# Any large primes: they set each new group's variates apart from every other's.
_LEVEL_STRIDE = 7919
_COLUMN_STRIDE = 104_729
_BLOCK_STRIDE = 1_299_709


def _even_normals(count: int) -> Floats:
    """A normal law's quantiles in a fixed random order, with mean 0 and variance 1 exactly."""
    quantiles = scipy.special.ndtri((np.arange(count) + 0.5) / count)
    return np.random.default_rng(0).permutation(quantiles / (quantiles.std() or 1))


class _NewGroups(NamedTuple):
    """Rows of groups that the fit did not see. Each column's effect is a variate times its ``loadings``."""

    loadings: NumpyOrJax  # (columns, rows)
    first_variate: NumpyOrJax  # (columns, rows): where among the normal variates a row's draws begin.


def _new_groups(design: Design, factors: tuple[Floats, ...]) -> dict[int, _NewGroups]:
    found = {}
    for place, (block, factor) in enumerate(zip(design.new_groups, factors, strict=True)):
        if block is not None and block.level is not None:
            first = _LEVEL_STRIDE * block.level.astype(int) + _BLOCK_STRIDE * (2 * place + design.blocks[0].on_width)
            by_column = first + _COLUMN_STRIDE * np.arange(len(factor))[:, None]
            found[place] = _NewGroups(loadings=factor.T @ block.columns, first_variate=by_column % 2**30)
    return found


class _Draws(NamedTuple):
    moves: NumpyOrJax
    group_scales: NumpyOrJax  # (draws, blocks of groups), on the midpoint.
    number: NumpyOrJax


class _Rows(NamedTuple):
    blocks: tuple[Block, ...]
    half_width: NumpyOrJax
    new_on_midpoint: dict[int, _NewGroups]
    new_on_width: dict[int, _NewGroups]
    normals: NumpyOrJax


def _root_values(draws: _Draws, rows: _Rows) -> NumpyOrJax:
    def from_prior(groups: _NewGroups) -> NumpyOrJax:
        places = (draws.number[:, None, None] + groups.first_variate) % len(rows.normals)
        return (rows.normals[places] * groups.loadings).sum(1)

    xp = draws.moves.__array_namespace__()
    coefficients = by_block(rows.blocks, draws.moves)
    midpoint = side_values(rows.blocks, coefficients, on_width=False)
    half_width = rows.half_width + side_values(rows.blocks, coefficients, on_width=True)
    for place, groups in rows.new_on_midpoint.items():
        midpoint = midpoint + draws.group_scales[:, place, None] * from_prior(groups)
    for groups in rows.new_on_width.values():
        half_width = half_width * xp.exp(from_prior(groups))
    return xp.stack([midpoint - half_width, midpoint + half_width])


def root_draws(prior: AdditivePrior, designs: Designs, moves: Floats, scales: Floats | None) -> RootDraws:
    """``moves`` (member, chain, draw, size) are the positions less the origin, and ``scales`` any sampled ones."""
    shape = moves.shape[:3]
    count = math.prod(shape[1:])
    normals = _even_normals(count)
    factors = prior.midpoint_spreads.factors

    def stream(member: int, rows: RowSelection) -> Stream:
        part = designs.at(rows)
        pilot = prior.at(part)
        own_scales = np.ones((count, len(factors))) if scales is None else scales[member].reshape(count, -1)
        by_draw = _Draws(
            moves=moves[member].reshape(count, -1),
            group_scales=own_scales[:, own_scales.shape[1] - len(factors) :],
            number=np.arange(count),
        )
        by_row = _Rows(
            blocks=pilot.blocks,
            half_width=pilot.half_width,
            new_on_midpoint=_new_groups(part.midpoint, factors),
            new_on_width=_new_groups(part.width, prior.new_width_factors),
            normals=normals,
        )
        return Stream(function=_root_values, by_draw=by_draw, by_row=by_row, centre=pilot.centre)

    # Each chunk of rows is sent all the draws, which for many groups is more than the chunk itself.
    return RootDraws.streaming(shape, designs.midpoint.rows, stream)._replace(streamed_rows=moves.shape[-1])
