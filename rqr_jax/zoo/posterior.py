"""The posterior of a formula model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.data.frames import TableLike
from rqr_jax.inference.additive.design import Designs
from rqr_jax.inference.additive.methods import AdditiveProblem, AdditiveRun
from rqr_jax.inference.additive.plan import AdditivePlanner, Plan
from rqr_jax.inference.additive.root_values import root_draws
from rqr_jax.inference.diagnostics import Checks, crossing_share, spread_over
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.draws import AdditiveDraws
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.records import storable
from rqr_jax.zoo.formula.rows import FormulaRows
from rqr_jax.zoo.formula.sites import sites_of

_CROSSING_DRAWS = 100
_CROSSING_ROWS = 2000


@storable("model-posterior")
@dataclass(frozen=True, repr=False, eq=False)
class ModelPosterior(Posterior):
    """What `rqr.Model.sample` returns. Wherever a posterior takes ``X``, this one takes a frame."""

    chains: Chains[AdditiveDraws]
    rows: FormulaRows
    plan: Plan

    @cached_property
    def _moves(self) -> Floats:
        """The positions less the origin. Each coefficient's draws are neighbours, so that a group's are quick to read."""
        by_coefficient = np.moveaxis(np.asarray(self.chains.draws.position), -1, 1)
        origin = self.plan.prior.origin(self.rows.designs)
        return np.moveaxis(np.subtract(by_coefficient, origin[:, None, None], order="C"), 1, -1)

    def _draws_at(self, designs: Designs) -> RootDraws:
        scales = self.chains.draws.scales
        return root_draws(self.plan.prior, designs, self._moves, None if scales is None else np.asarray(scales))

    def _roots(self, X: TableLike | None, adjust: bool = False) -> RootDraws:
        return self._draws_at(self.rows.designs if X is None else self.rows.designs_at(self.rows.read(X)))

    def _predicted_at(self, rows: Indices) -> Floats:
        return self._draws_at(self.rows.designs.at(rows)).moments().predicted(self.coverage)

    def _run(self, problems: list[AdditiveProblem]) -> AdditiveRun:
        return AdditiveRun(problems=problems, sites=sites_of(self.rows), method=self.method, schedule=self.chains.schedule)

    def _refitted(self, training: Mask) -> list[Self]:
        """The pilot is fitted again to each fold's rows. The terms' bases depend on no response, and so are kept."""
        targets = self.targets
        designs = self.rows.designs
        assert targets.request is not None
        problems = []
        with self.chains.schedule.precision(), blas_threads_for(0):
            for kept in training:
                has_level = self.rows.midpoint.has_intercept
                planner = AdditivePlanner(designs, targets.only(kept).y, self.coverage, has_level, self.plan.scales is not None)
                plan, fold = planner.plan(targets.request, targets.restraint)
                problems.append(AdditiveProblem(designs=designs, plan=plan, targets=fold))
            chains = self._run(problems).fit(self._fold_draws)
        return [
            replace(self, chains=part, plan=problem.plan, targets=problem.targets)
            for part, problem in zip(chains.split(len(problems)), problems, strict=True)
        ]

    def _extended(self, draws: int) -> Chains[AdditiveDraws]:
        problem = AdditiveProblem(designs=self.rows.designs, plan=self.plan, targets=self.targets)
        with self.chains.schedule.precision(), blas_threads_for(0):
            return self._run([problem]).extend(self.chains, draws)

    def _check(self, member: int) -> Checks:
        designs = self.rows.designs
        prior = self.plan.prior
        moves = self._moves[member].reshape(-1, self._moves.shape[-1])
        observed = np.flatnonzero(self.targets.weights)
        picked = np.random.default_rng(0).choice(observed, min(len(observed), _CROSSING_ROWS), replace=False)
        some = root_draws(prior, designs, moves[None, None, spread_over(len(moves), _CROSSING_DRAWS)], None)
        crossing = crossing_share(np.diff(some.at(0, picked)[0], axis=1)[:, 0])
        mean_roots = root_draws(prior, designs, moves.mean(0)[None, None, None], None).at(0, slice(None))[0, 0]
        return self._checks(member, mean_roots, crossing, centre=prior.centre(designs), unit=self.plan.unit)
