"""The prior of additive roots, from their pilot, and the coordinates in which it is standard normal.

The midpoint has the pilot's terms and prior deviations. It also has a column for the noise's scale, since a tilt moves
it in proportion to that. The half-width is the pilot's times one plus its own terms, so both roots stay linear.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.additive.design import NO_PENALTY, Design, Designs
from rqr_jax.inference.additive.penalized import Spreads
from rqr_jax.inference.additive.pilot import AdditivePilot, PilotScale
from rqr_jax.kernels.additive.blocks import Block, by_block
from rqr_jax.storage.records import storable

# As shares of the pilot's half-width: how far its size, its shape and the midpoint's offset may stray.
_SIZE_SD = 0.25
_SHAPE_SD = 0.15
_OFFSET_SD = 0.5
# After its terms' columns, the midpoint has a coefficient for the noise's scale, and one for the anchor's offset.
OFFSETS = 2
# At most, the anchor makes up what the loss's curvature falls short of a Gaussian likelihood's by.
_ANCHOR_SHARE = 0.6
# It has half of that where each row carries this many degrees of freedom, and fades as the rows grow.
_HALVING_FREEDOM = 0.05


class PilotRoots(NamedTuple):
    """The pilot's ``centre`` and ``half_width`` at some rows, and the blocks that move the roots away from them."""

    centre: Floats
    half_width: Floats
    blocks: tuple[Block, ...]


def _scaled_blocks(design: Design, spreads: Spreads, row_factor: Floats | float) -> list[Block]:
    dense, *groups = design.blocks
    columns = [spreads.sd[:, None] * dense.columns]
    columns += [factor.T @ block.columns for factor, block in zip(spreads.factors, groups, strict=True)]
    return [replace(block, columns=row_factor * own) for block, own in zip(design.blocks, columns, strict=True)]


def _width_spreads(design: Design, fitted: Spreads, stiffness: float) -> Spreads:
    """Each penalty gets an equal share of the half-width's freedom."""
    is_learned = design.penalty != NO_PENALTY
    penalty = design.penalty[is_learned]
    count = len(np.unique(penalty)) + len(fitted.factors)
    each = _SHAPE_SD / np.sqrt(max(count, 1) * (1 + 3 * stiffness))
    mean_squares = np.bincount(penalty, np.mean(design.blocks[0].columns[is_learned] ** 2, axis=1))
    sd = np.full(len(design.sd), _SIZE_SD)
    sd[is_learned] = each / np.sqrt(np.maximum(mean_squares, 1e-3))[penalty]
    sizes = fitted.group_sizes(design)
    factors = tuple(own * min(each / size, 1) for own, size in zip(fitted.factors, sizes, strict=True))
    return Spreads(sd=sd, factors=factors)


@storable("additive-prior")
@dataclass(frozen=True)
class AdditivePrior:
    """In the units of ``y``. A position holds every block's coefficients over their prior deviations.

    The pilot's centre is ``level`` plus the midpoint's design times ``mean``. The scale's column is less its
    ``scale_projection`` on the unpenalized ones, which thus keep their plain meaning. A new group's log half-width
    has the pilot's own covariance, whose factors are ``new_width_factors``.
    """

    level: float
    mean: Floats
    log_scale: PilotScale
    half_width: float
    midpoint_spreads: Spreads
    width_spreads: Spreads
    new_width_factors: tuple[Floats, ...]
    scale_projection: Floats
    anchor_share: float

    @classmethod
    def of(cls, pilot: AdditivePilot, designs: Designs, stiffness: float, is_anchored: bool) -> Self:
        fitted = pilot.mean_fit.spreads
        is_free = designs.midpoint.penalty == NO_PENALTY
        free = designs.midpoint.blocks[0].columns[is_free]
        projection = np.zeros(len(is_free))
        projection[is_free], *_ = np.linalg.lstsq(free @ free.T, free @ pilot.scale)
        freedom = float(pilot.noise.parameters / pilot.noise.rows)
        return cls(
            level=pilot.level,
            mean=pilot.unit * pilot.mean_fit.coefficients,
            log_scale=pilot.log_scale,
            half_width=float(pilot.noise.typical_window().half_width),
            midpoint_spreads=Spreads(
                sd=pilot.unit * fitted.sd, factors=tuple(pilot.unit * own for own in fitted.factors)
            ),
            width_spreads=_width_spreads(designs.width, pilot.scale_fit.spreads, stiffness),
            new_width_factors=pilot.scale_fit.spreads.factors,
            scale_projection=projection,
            anchor_share=is_anchored * _ANCHOR_SHARE * freedom / (freedom + _HALVING_FREEDOM),
        )

    def centre(self, designs: Designs) -> Floats:
        return self.level + designs.midpoint.values(self.mean)

    def scale(self, designs: Designs) -> Floats:
        return self.log_scale.of(designs.width.values(self.log_scale.coefficients))

    def at(self, designs: Designs) -> PilotRoots:
        scale = self.scale(designs)
        half_width = self.half_width * scale
        dense, *groups = _scaled_blocks(designs.midpoint, self.midpoint_spreads, 1.0)
        offset = _OFFSET_SD * self.half_width * (scale - self.scale_projection @ designs.midpoint.blocks[0].columns)
        dense = replace(dense, columns=np.vstack([dense.columns, offset, np.zeros_like(offset)]))
        blocks = (dense, *groups, *_scaled_blocks(designs.width, self.width_spreads, half_width))
        return PilotRoots(
            centre=self.centre(designs),
            half_width=half_width,
            blocks=tuple(blocks[place] for place in designs.block_order),
        )

    def origin(self, designs: Designs) -> Floats:
        """The position at which the roots are the pilot's."""
        dense, *groups = by_block(designs.midpoint.blocks, self.mean)
        spreads = self.midpoint_spreads
        parts = [np.append(dense[0] / spreads.sd, np.zeros(OFFSETS))]
        parts += [np.linalg.solve(factor, own.T).T.ravel() for factor, own in zip(spreads.factors, groups, strict=True)]
        parts += [np.zeros(block.size) for block in designs.width.blocks]
        return np.concatenate([parts[place] for place in designs.block_order])
