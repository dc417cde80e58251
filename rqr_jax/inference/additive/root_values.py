"""Draws of additive roots at any rows, those of new groups included."""

import math

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.inference.additive.design import Design, Designs
from rqr_jax.inference.additive.prior import AdditivePrior
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.kernels.additive.blocks import by_block, side_values

# Any large primes: they set each new group's variates apart from every other's.
_LEVEL_STRIDE = 7919
_COLUMN_STRIDE = 104_729
_BLOCK_STRIDE = 1_299_709


def _even_normals(count: int) -> Floats:
    """A normal law's quantiles in a fixed random order, with mean 0 and variance 1 exactly."""
    quantiles = scipy.special.ndtri((np.arange(count) + 0.5) / count)
    return np.random.default_rng(0).permutation(quantiles / (quantiles.std() or 1))


def _new_effects(design: Design, factors: tuple[Floats, ...], scales: Floats, normals: Floats) -> Floats | float:
    """Draws (draws, rows) from the prior of the groups that the fit did not see. ``scales`` is (draws, blocks)."""
    total: Floats | float = 0.0
    for place, (block, factor) in enumerate(zip(design.new_groups, factors, strict=True)):
        if block is None or block.level is None:
            continue
        first = _LEVEL_STRIDE * block.level + _BLOCK_STRIDE * (2 * place + design.blocks[0].on_width)
        for column, values in enumerate(factor.T @ block.columns):
            places = np.arange(len(normals))[:, None] + first + _COLUMN_STRIDE * column
            total = total + scales[:, place, None] * normals.take(places, mode="wrap") * values
    return total


def root_draws(prior: AdditivePrior, designs: Designs, moves: Floats, scales: Floats | None) -> RootDraws:
    """``moves`` (member, chain, draw, size) are the positions less the origin, and ``scales`` any sampled ones."""
    shape = moves.shape[:3]
    count = math.prod(shape[1:])
    normals = _even_normals(count)

    def at(member: int, rows: RowSelection) -> Floats:
        part = designs.at(rows)
        pilot = prior.at(part)
        coefficients = by_block(pilot.blocks, moves[member].reshape(count, -1))
        midpoint = pilot.centre + side_values(pilot.blocks, coefficients, on_width=False)
        half_width = pilot.half_width + side_values(pilot.blocks, coefficients, on_width=True)
        ones = np.ones((count, len(pilot.blocks)))
        factors = prior.midpoint_spreads.factors
        of_groups = ones if scales is None else scales[member].reshape(count, -1)[:, scales.shape[-1] - len(factors) :]
        midpoint += _new_effects(part.midpoint, factors, of_groups, normals)
        half_width *= np.exp(_new_effects(part.width, prior.new_width_factors, ones, normals))
        return np.stack([midpoint - half_width, midpoint + half_width], axis=1).reshape(*shape[1:], 2, -1)

    return RootDraws(shape=shape, rows=designs.midpoint.rows, at=at)
