"""From designs, responses and a request to additive targets, taking from a pilot whatever was left open."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.additive.design import NO_PENALTY, Designs
from rqr_jax.inference.additive.guide import mean_curvature
from rqr_jax.inference.additive.pilot import AdditivePilot
from rqr_jax.inference.additive.prior import OFFSETS, AdditivePrior
from rqr_jax.inference.pilot.line import observed_rows
from rqr_jax.inference.pilot.winsorizing import Winsorized, winsorized
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.targets import Request, Targets
from rqr_jax.kernels.additive.roots import SampledScales
from rqr_jax.storage.records import storable

# A sampled scale may reach this many times the pilot's, or a term of this many times the response's deviation.
_LEAST_BOUND = 5.0
_BOUND_IN_DEVIATIONS = 2.0


@storable("additive-choices")
class Choices(NamedTuple):
    """What a model asks of its plans."""

    coverage: float
    has_level: bool  # Whether the midpoint has an intercept.
    samples_scales: bool
    is_anchored: bool


@storable("additive-plan")
class Plan(NamedTuple):
    """The kernels measure in ``unit``. Each member has the ``ends`` and the ``curvature`` of the pilot's residuals."""

    choices: Choices
    prior: AdditivePrior
    scales: SampledScales | None
    unit: float
    spare_freedom: float  # The rows, less the pilot's degrees of freedom.
    ends: Floats  # (members, 2), where the scale is 1.
    curvature: Floats  # (members, 2, 2)


def _sampled_scales(pilot: AdditivePilot, designs: Designs) -> SampledScales | None:
    """One for each of the midpoint's penalties, and then for each of its blocks of groups."""
    design = designs.midpoint
    fit = pilot.mean_fit
    is_learned = design.penalty != NO_PENALTY
    penalties, firsts = np.unique(design.penalty[is_learned], return_index=True)
    groups = design.blocks[1:]
    if not (count := len(penalties) + len(groups)):
        return None
    sizes = [*fit.spreads.sd[is_learned][firsts], *fit.spreads.group_sizes(design)]
    dense_freedom, group_freedom = np.split(fit.freedom, [len(is_learned)])
    freedom = np.r_[np.bincount(design.penalty[is_learned], dense_freedom[is_learned]), group_freedom]
    parts = [np.append(np.where(is_learned, design.penalty, count), np.full(OFFSETS, count))]
    parts += [np.full(block.size, scale) for scale, block in enumerate(groups, start=len(penalties))]
    parts += [np.full(block.size, count) for block in designs.width.blocks]
    return SampledScales(
        of_coefficient=np.concatenate([parts[place] for place in designs.block_order]).astype(np.int32),
        bound=np.maximum(_BOUND_IN_DEVIATIONS / np.array(sizes), _LEAST_BOUND),
        log_sd=1 / np.sqrt(1 + freedom),
    )


class AdditivePlanner:
    """Fits each pilot once, for plans under any request."""

    def __init__(self, designs: Designs, y: Floats, choices: Choices) -> None:
        self._designs = designs
        self._y = y
        self._choices = choices
        self._whole = AdditivePilot(designs, y, choices.coverage, choices.has_level)
        self._winsorized: dict[bool, tuple[AdditivePilot, Winsorized | None]] = {}

    def _pilot(self, y: Floats) -> AdditivePilot:
        choices = self._choices
        return self._whole if y is self._y else AdditivePilot(self._designs, y, choices.coverage, choices.has_level)

    def _winsorized_pilot(self, request: Request) -> tuple[AdditivePilot, Winsorized | None]:
        is_named = request.placement is not None
        observed = observed_rows(self._y, request.rate.given)
        if (observed == np.isnan(self._y)).any():
            return winsorized(np.where(observed, self._y, np.nan), self._pilot, self._choices.coverage, is_named)
        if is_named not in self._winsorized:
            self._winsorized[is_named] = winsorized(self._y, self._pilot, self._choices.coverage, is_named)
        return self._winsorized[is_named]

    def plan(self, request: Request, restraint: Restraint) -> tuple[Plan, Targets]:
        pilot, pulled_in = self._winsorized_pilot(request)
        noise = pilot.noise
        targets = Targets.resolved(
            self._y,
            noise,
            request,
            restraint,
            automatic_rate=noise.rate() / pilot.scale**2,
            scale=pilot.scale,
            numbers_follow_scale=True,
            winsorized=pulled_in,
        )
        ends = noise.ends(np.average(targets.row_tilts / pilot.scale, axis=1, weights=targets.weights * pilot.scale**2))
        plan = Plan(
            choices=self._choices,
            prior=AdditivePrior.of(pilot, self._designs, restraint.stiffness, self._choices.is_anchored),
            scales=_sampled_scales(pilot, self._designs) if self._choices.samples_scales else None,
            unit=noise.sd,
            spare_freedom=float(noise.rows - noise.parameters - pilot.scale_fit.freedom.sum()),
            ends=ends,
            curvature=np.stack([mean_curvature(noise, own) for own in ends]),
        )
        return plan, targets
