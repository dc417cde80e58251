"""The ways to fit additive roots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.target import Target
from rqr_jax.inference.additive.design import Designs
from rqr_jax.inference.additive.gram import gram
from rqr_jax.inference.additive.guide import anchor_curvature, by_sides, guide, shift_towards
from rqr_jax.inference.additive.plan import Plan
from rqr_jax.inference.additive.prior import PilotRoots
from rqr_jax.inference.additive.samplers import AdditiveModel, additive_sampler
from rqr_jax.inference.additive.sites import Site
from rqr_jax.inference.runner.batches import in_batches
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.draws import AdditiveDraws
from rqr_jax.inference.runner.programs import Inputs, OwnModel, Sampler, by_member
from rqr_jax.inference.runner.sampling import extend_chains, start_chains
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.targets import Targets
from rqr_jax.kernels.additive.anchor import Anchor
from rqr_jax.kernels.additive.arrow import Arrow
from rqr_jax.kernels.additive.roots import AdditiveRoots, Guide
from rqr_jax.runtime.kernel_arrays import on_device, pad_rows

METHODS = ("auto", "hmc", "nuts")

AdditiveChains = Chains[AdditiveDraws]


class _Member(NamedTuple):
    target: Target
    guide: Guide
    start: Floats


@dataclass(frozen=True, eq=False)
class AdditiveProblem:
    """Additive targets, and the arrays that the kernels read: less the pilot's centre, and in the plan's unit."""

    designs: Designs
    plan: Plan
    targets: Targets

    @cached_property
    def pilot_roots(self) -> PilotRoots:
        return self.plan.prior.at(self.designs)

    @cached_property
    def roots(self) -> AdditiveRoots:
        pilot = self.pilot_roots
        unit = self.plan.unit
        scale = pilot.half_width / self.plan.prior.half_width
        precision = self.plan.prior.anchor_share * (self.targets.weights > 0) / scale**2
        return AdditiveRoots(
            blocks=tuple(replace(block, columns=block.columns / unit) for block in pilot.blocks),
            origin=self.plan.prior.origin(self.designs),
            half_width=pilot.half_width / unit,
            anchor=Anchor(precision=precision, column=pilot.half_width / unit),
            scales=self.plan.scales,
        )

    def padded_roots(self) -> AdditiveRoots:
        roots = self.roots
        blocks, half_width, anchor = jax.tree.map(pad_rows, (roots.blocks, roots.half_width, roots.anchor))
        return roots._replace(blocks=blocks, half_width=half_width, anchor=anchor)

    def member_target(self, member: int, prepare: Callable[[np.ndarray], np.ndarray]) -> Target:
        target = self.targets.take(np.array([member])).for_kernels(self.pilot_roots.centre, self.plan.unit, prepare)
        return jax.tree.map(lambda values: values[0], by_member(target))

    @cached_property
    def _rated_gram(self) -> Arrow:
        return gram(self.roots.blocks, self.targets.weights * self.plan.unit**2)

    @cached_property
    def _anchor_curvature(self) -> Arrow:
        return anchor_curvature(self.roots)

    def member(self, member: int) -> _Member:
        roots = self.roots
        plan = self.plan
        row_curvature = plan.curvature[member] * self.targets.rate_factors[member]
        of_loss = by_sides(roots.blocks, self._rated_gram, row_curvature)
        curvature = jax.tree.map(np.add, of_loss, self._anchor_curvature)
        colouring = curvature.plus_diagonal(np.ones(len(roots.origin))).colouring()
        ends = plan.ends[member]
        shares = np.array([ends.mean(), np.ptp(ends) / 2 - plan.prior.half_width]) / plan.prior.half_width
        forces = np.outer(row_curvature @ shares, self.targets.weights * plan.unit**2 * roots.half_width)
        own = guide(roots.blocks, curvature, colouring, has_sampled_scales=plan.scales is not None)
        return _Member(
            target=self.member_target(member, pad_rows),
            guide=own._replace(
                dense_sd=pad_rows(np.asarray(own.dense_sd)), group_sd=pad_rows(np.asarray(own.group_sd))
            ),
            start=np.asarray(roots.origin) + shift_towards(roots.blocks, colouring, forces),
        )


class AdditiveRun(NamedTuple):
    """One problem, or several of one shape, such as folds. Each member of each is a member of the run."""

    problems: Sequence[AdditiveProblem]
    sites: tuple[Site, ...]
    method: str
    schedule: Schedule

    def fit(self, draws: int) -> AdditiveChains:
        def batch(members: Indices) -> AdditiveChains:
            inputs, starts = self._inputs(members)
            return start_chains(self._sampler, inputs, starts[:, None], self.schedule, draws)

        self._check_size(draws)
        return self._in_batches(batch)

    def extend(self, chains: AdditiveChains, draws: int) -> AdditiveChains:
        def batch(members: Indices) -> AdditiveChains:
            inputs, _ = self._inputs(members)
            return extend_chains(self._sampler, inputs, chains.take(members), draws)

        self._check_size(chains.drawn + draws)
        return self._in_batches(batch)

    @property
    def _members(self) -> int:
        return len(self.problems) * self.problems[0].targets.members

    @property
    def _sampler(self) -> Sampler:
        return additive_sampler(self.method, self.problems[0].roots, self.sites, self.schedule.warmup)

    def _check_size(self, draws: int) -> None:
        self.schedule.check_stored_size(self._members, draws, 8 * len(self.problems[0].roots.origin))

    def _in_batches(self, run: Callable[[Indices], AdditiveChains]) -> AdditiveChains:
        roots = self.problems[0].roots
        chains = self.schedule.chains
        columns = sum(len(block.columns) for block in roots.blocks) * (len(self.problems) > 1)
        guides = 1 if roots.scales is None else 4 * chains
        dense = len(self.problems[0]._rated_gram.dense)
        values = (12 * chains + 3 * columns) * len(roots.half_width) + 2 * guides * dense * len(roots.origin)
        return in_batches(self._members, chains, 8 * values, run)

    def _inputs(self, members: Indices) -> tuple[Inputs, np.ndarray]:
        """With each member's start."""
        each = self.problems[0].targets.members
        problems = [self.problems[member // each] for member in members]
        own = _stacked([problem.member(member % each) for problem, member in zip(problems, members, strict=True)])
        fields = {"guide": own.guide}
        shared = None
        if len(self.problems) == 1:
            shared = problems[0].padded_roots()
        else:
            fields["roots"] = _stacked([problem.padded_roots() for problem in problems])
        model = AdditiveModel(roots=shared, guide=None, warmup=np.int32(self.schedule.warmup))
        dtype = self.schedule.dtype
        model, target = on_device((model, OwnModel(target=own.target, fields=fields)), dtype)
        return Inputs(model=model, target=target, rows=self.problems[0].designs.midpoint.rows), own.start.astype(dtype)


def _stacked(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)
