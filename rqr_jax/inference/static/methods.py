"""The ways to fit static roots, and the choice among them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.target import Target
from rqr_jax.inference.runner.batches import in_batches
from rqr_jax.inference.runner.chains import Chains, Descent, HmcGuide, VariationalFit
from rqr_jax.inference.runner.descent import descend
from rqr_jax.inference.runner.draws import StaticDraws
from rqr_jax.inference.runner.programs import Inputs, Sampler
from rqr_jax.inference.runner.sampling import extend_chains, start_chains
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.static import newton
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.inference.static.placing import for_row_passes
from rqr_jax.inference.static.samplers import every_row_sampler, hmc_sampler
from rqr_jax.inference.targets import Targets
from rqr_jax.kernels.static.row_blocks import RowBlocks

METHODS = ("auto", "gibbs", "hmc", "nuts", "vb", "map")
# With fewer rows for each column, independent roots are too far from Gaussian for HMC to beat Gibbs.
_HMC_ROWS_PER_COLUMN = 15

_Tree = TypeVar("_Tree")
StaticChains = Chains[StaticDraws]


def automatic_methods(targets: Targets, coordinates: Coordinates, starts_differ: bool) -> tuple[str, ...]:
    """The exact methods that suit a problem, the likeliest to be quick first."""
    if coordinates.shrinkage is not None or starts_differ:
        return ("gibbs",)
    is_tall = np.count_nonzero(targets.weights) >= _HMC_ROWS_PER_COLUMN * len(coordinates.origin)
    return ("hmc", "gibbs") if is_tall or coordinates.prior.is_joint else ("gibbs", "hmc")


def _variational_draws(fit: VariationalFit, schedule: Schedule, draws: int) -> StaticDraws:
    """Independent draws, of which a longer run has the same first ones."""
    noise = np.random.default_rng(schedule.seed).normal(size=(draws, schedule.chains, *fit.mean.shape[-2:]))
    offsets = (noise.swapaxes(0, 1)[..., None, :] @ fit.factor[:, None, None])[..., 0, :]
    return StaticDraws(position=fit.mean[:, None, None] + offsets)


class StaticProblem(NamedTuple):
    """Static targets, in the user's units and with the coordinates in which to fit them.

    A start is shaped (members, chains, 2, columns), in those coordinates.
    """

    X: Floats
    targets: Targets
    coordinates: Coordinates
    schedule: Schedule

    def fit(self, method: str, starts: Floats, draws: int, own_start: bool = False) -> StaticChains:
        def batch(members: Indices) -> StaticChains:
            rows, target = self._standardized(members)
            start = starts[members]
            if method == "map":
                return self._mode(rows, target, start)
            if method == "hmc":
                return self._hmc(rows, target, start, draws, own_start)
            sampler, inputs = self._sampler(method, rows, target)
            start = start.astype(self.schedule.dtype)
            if method == "vb":
                return self._variational(sampler, inputs, start, draws)
            return start_chains(sampler, inputs, start, self.schedule, draws)

        return self._in_batches(method, batch)

    def extend(self, method: str, chains: StaticChains, draws: int) -> StaticChains:
        if isinstance(chains.gaussian, VariationalFit):
            drawn = chains.drawn + draws
            return replace(chains, drawn=drawn, draws=_variational_draws(chains.gaussian, self.schedule, drawn))

        def batch(members: Indices) -> StaticChains:
            part = chains.take(members)
            rows, target = self._standardized(members)
            if isinstance(part.gaussian, HmcGuide):
                rows, target = self._for_set_up((rows, target))
                return extend_chains(*hmc_sampler(rows, target, part.gaussian, self.schedule), part, draws)
            return extend_chains(*self._sampler(method, rows, target), part, draws)

        return self._in_batches(method, batch)

    def _standardized(self, members: Indices) -> tuple[RowBlocks, Target]:
        return self.coordinates.take(members).standardized(self.X, self.targets.take(members))

    def _for_set_up(self, arrays: _Tree) -> _Tree:
        return for_row_passes(arrays, self.targets.members, self.X.size, self.schedule.dtype)

    def _sampler(self, method: str, rows: RowBlocks, target: Target) -> tuple[Sampler, Inputs]:
        return every_row_sampler(method, rows, target, self.coordinates.shrinkage, self.schedule)

    def _in_batches(self, method: str, run: Callable[[Indices], StaticChains]) -> StaticChains:
        rows, columns = self.X.shape
        chains = self.schedule.chains
        # Values held for one member: vectors over the rows, and each chain's weighted block and matrices.
        values = (12 if method in ("hmc", "map") else 10 * chains) * rows + chains * columns * (2**13 + 6 * columns)
        return in_batches(self.targets.members, chains, 8 * values, run)

    def _mode(self, rows: RowBlocks, target: Target, start: Floats) -> StaticChains:
        mode = jax.device_get(newton.mode(*self._for_set_up((rows, target, start[:, 0])), self.targets.coverage))
        descent = Descent(converged=mode.converged, energies=None)
        return Chains.at_optimum(self.schedule, descent, StaticDraws(position=mode.position))

    def _hmc(self, rows: RowBlocks, target: Target, start: Floats, draws: int, own_start: bool) -> StaticChains:
        rows, target, first = self._for_set_up((rows, target, start[:, 0]))
        fit = jax.device_get(newton.gaussian_fit(rows, target, first, self.targets.coverage))
        guide = HmcGuide(centre=fit.centre, covariance=fit.covariance)
        start = start if own_start else guide.centre[:, None]
        sampler, inputs = hmc_sampler(rows, target, guide, self.schedule)
        chains = start_chains(sampler, inputs, start.astype(self.schedule.dtype), self.schedule, draws)
        return replace(chains, gaussian=guide)

    def _variational(self, sampler: Sampler, inputs: Inputs, start: Floats, draws: int) -> StaticChains:
        state, descent = descend(sampler, inputs, start[:, 0])
        fit = VariationalFit(mean=state.position, factor=state.factor)
        drawn = _variational_draws(fit, self.schedule, draws)
        return Chains(schedule=self.schedule, state=descent, sweeps=0, drawn=draws, draws=drawn, gaussian=fit)
