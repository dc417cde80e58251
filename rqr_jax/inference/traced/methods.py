"""The ways to sample a traced model, in the form that the runner takes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.inference.runner.batches import in_batches
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.draws import TracedDraws
from rqr_jax.inference.runner.programs import Inputs, OwnModel, Sampler, by_member
from rqr_jax.inference.runner.sampling import extend_chains, start_chains
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.targets import Targets
from rqr_jax.kernels.traced.kernels import Density, traced_gibbs, traced_hmc, traced_nuts
from rqr_jax.kernels.traced.model import TracedModel
from rqr_jax.kernels.traced.states import TracedState, Whitening
from rqr_jax.kernels.traced.structure import Blocks
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.kernel_arrays import on_device

METHODS = ("auto", "hmc", "gibbs", "nuts")
_KERNELS: dict[str, Callable] = {"hmc": traced_hmc, "gibbs": traced_gibbs, "nuts": traced_nuts}
# Vectors over the rows that a chain of a typical model holds at once. The model itself cannot be asked.
_ROW_VECTORS = 30
_NUTS_VECTORS = 50
# Over all the chains that a CPU runs at once. Few chains also wait less for the longest trajectory among them.
_CACHED_ROWS = 4096

TracedChains = Chains[TracedDraws]


def _record(density: Density, state: TracedState) -> TracedDraws:
    return TracedDraws(position=state.position, diverging=None if state.nuts is None else state.nuts.diverging)


class TracedRun(NamedTuple):
    """Only Gibbs has ``blocks``."""

    model: TracedModel
    targets: Targets
    reference_rate: Floats | None
    method: str
    blocks: Blocks | None
    schedule: Schedule

    def fit(self, whitening: Whitening, draws: int) -> TracedChains:
        def batch(members: Indices) -> TracedChains:
            own = jax.tree.map(lambda values: values[members].astype(self.schedule.dtype), whitening)
            chains = start_chains(self._sampler, self._inputs(members, own), own.centre[:, None], self.schedule, draws)
            return replace(chains, gaussian=own)

        return self._in_batches(batch)

    def extend(self, chains: TracedChains, draws: int) -> TracedChains:
        def batch(members: Indices) -> TracedChains:
            part = chains.take(members)
            assert isinstance(part.gaussian, Whitening)
            return extend_chains(self._sampler, self._inputs(members, part.gaussian), part, draws)

        return self._in_batches(batch)

    @property
    def _sampler(self) -> Sampler:
        options = (self.schedule.warmup,) if self.blocks is None else (self.schedule.warmup, self.blocks)
        at_once = _CACHED_ROWS // (self.schedule.chains * len(self.targets.y)) if platform() == "cpu" else None
        return Sampler(
            build=_KERNELS[self.method], record=_record, options=options, in_halves=True, most_at_once=at_once
        )

    def _inputs(self, members: Indices, whitening: Whitening) -> Inputs:
        dtype = self.schedule.dtype
        target = by_member(self.targets.take(members).for_kernels(np.zeros(()), 1.0, np.asarray))
        own = OwnModel(target=target, fields={"whitening": whitening})
        shared = Density(model=self.model, reference_rate=on_device(self.reference_rate, dtype), whitening=None)  # type: ignore[arg-type]
        return Inputs(model=shared, target=on_device(own, dtype), rows=len(self.targets.y))

    def _in_batches(self, run: Callable[[Indices], TracedChains]) -> TracedChains:
        sizes = dict(self.model.shapes)
        columns = 0 if self.blocks is None else sum(int(np.prod(sizes[name])) for name in self.blocks.linear)
        values = (_ROW_VECTORS + 4 * columns) * len(self.targets.y) + _NUTS_VECTORS * self.model.size + 4 * columns**2
        return in_batches(self.targets.members, self.schedule.chains, 8 * self.schedule.chains * values, run)
