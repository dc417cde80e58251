"""The result of a run: its draws, and all that it needs to go on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Self

import jax
import numpy as np

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.inference.runner.draws import Draws
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.kernels.additive.hmc import AdditiveState
from rqr_jax.kernels.dynamic.gibbs import DynamicState
from rqr_jax.kernels.dynamic.shared_gibbs import SharedState
from rqr_jax.kernels.nuts import NutsState
from rqr_jax.kernels.static.gibbs import GibbsState
from rqr_jax.kernels.static.hmc import HmcState
from rqr_jax.kernels.static.horseshoe import HorseshoeState
from rqr_jax.kernels.traced.states import TracedState, Whitening
from rqr_jax.storage.records import storable

KernelState = (
    GibbsState | HmcState | HorseshoeState | NutsState | DynamicState | SharedState | AdditiveState | TracedState
)


@storable("descent")
class Descent(NamedTuple):
    """How each member's search for an optimum ended. NaN pads the ``energies`` (member, step)."""

    converged: Mask
    energies: Floats | None


@storable("hmc-guide")
class HmcGuide(NamedTuple):
    """The Gaussian around which each member's HMC screens the rows."""

    centre: Floats  # (member, 2, columns)
    covariance: Floats  # (member, 2·columns, 2·columns)


@storable("variational-fit")
class VariationalFit(NamedTuple):
    """Each root is ``N(mean, factorᵀ·factor)``."""

    mean: Floats  # (member, 2, columns)
    factor: Floats  # (member, 2, columns, columns)


@storable("chains")
@dataclass(frozen=True)
class Chains(Generic[Draws]):
    """Every array's first axis is the members of a grid. ``sweeps`` and ``drawn`` count for one chain."""

    schedule: Schedule
    state: KernelState | Descent
    sweeps: int
    drawn: int
    draws: Draws
    gaussian: HmcGuide | VariationalFit | Whitening | None = None

    @classmethod
    def at_optimum(cls, schedule: Schedule, descent: Descent, optimum: Draws) -> Self:
        """Each member's optimum, as one chain of one draw."""
        draws = jax.tree.map(lambda values: np.asarray(values)[:, None, None], optimum)
        return cls(schedule=schedule, state=descent, sweeps=0, drawn=1, draws=draws)

    @property
    def shape(self) -> tuple[int, ...]:
        """How many members, chains and stored draws there are."""
        return jax.tree.leaves(self.draws)[0].shape[:3]

    def halved(self) -> Self:
        """The same run as if it had been thinned twice as much, which keeps every second draw."""
        schedule = replace(self.schedule, thin=2 * self.schedule.thin)
        drawn = self.drawn // 2
        step = 2 * schedule.stride(drawn) // schedule.stride(self.drawn)
        draws = jax.tree.map(lambda values: values[:, :, step - 1 :: step].copy(), self.draws)
        return replace(self, schedule=schedule, drawn=drawn, draws=draws)

    def take(self, members: Indices | slice) -> Self:
        return self._map(lambda values: values[members])

    def split(self, parts: int) -> list[Self]:
        """Equal shares of the members, in order."""
        size = self.shape[0] // parts
        return [self.take(slice(first, first + size)) for first in range(0, parts * size, size)]

    def followed_by(self, *later: Self) -> Self:
        """With the members of ``later`` runs after these."""
        return self._map(lambda *parts: np.concatenate(parts), *later)

    def _map(self, function: Callable[..., np.ndarray], *others: Self) -> Self:
        arrays = [(chains.state, chains.draws, chains.gaussian) for chains in (self, *others)]
        state, draws, gaussian = jax.tree.map(function, *arrays)
        return replace(self, state=state, draws=draws, gaussian=gaussian)
