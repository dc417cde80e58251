"""The ways to fit dynamic roots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.target import Target
from rqr_jax.inference.dynamic.path_prior import PathPrior
from rqr_jax.inference.dynamic.samplers import PathModel, SharedParts, Uncentring, path_sampler
from rqr_jax.inference.runner.batches import in_batches
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.descent import descend
from rqr_jax.inference.runner.draws import DynamicDraws
from rqr_jax.inference.runner.programs import Inputs, OwnModel, Sampler, by_member
from rqr_jax.inference.runner.sampling import extend_chains, start_chains
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.targets import Targets
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.kernel_arrays import on_device, pad_rows
from rqr_jax.storage.records import storable

METHODS = ("auto", "gibbs", "nuts", "map")
# Past this many covariance entries at each step, sharing a step among threads beats one compiled loop.
_MOST_COMPACT_WORK = 2**15

DynamicChains = Chains[DynamicDraws]


def _padded(method: str, values: np.ndarray) -> np.ndarray:
    # Padding would add dimensions for NUTS to explore.
    return values if method == "nuts" else pad_rows(values)


def _started(
    method: str, sampler: Sampler, inputs: Inputs, starts: np.ndarray, schedule: Schedule, draws: int
) -> DynamicChains:
    if method != "map":
        return start_chains(sampler, inputs, starts, schedule, draws)
    mode, descent = descend(sampler, inputs, starts[:, 0])
    return Chains.at_optimum(schedule, descent, mode.without_padding(inputs.rows))


@storable("dynamic-problem")
@dataclass(frozen=True)
class DynamicProblem:
    """The kernels see states less ``prior_states``, in multiples of ``unit``.

    Components are stored as distances from ``gaussian_components``, those of the fit with Gaussian noise.
    """

    prior: PathPrior
    unit: float
    prior_states: Floats
    gaussian_components: Floats
    keep_states: bool
    parallel: bool | None

    def bytes_per_draw(self) -> int:
        """Of one chain at one tilt."""
        prior = self.prior
        each_root = 4 * len(prior.sizes) + 8 * len(prior.m0) * self.keep_states
        return prior.rows * (2 * each_root if prior.half_width is None else each_root + 4)

    def _starts(self, method: str, members: int, start: Floats, schedule: Schedule) -> np.ndarray:
        centred = (start - self.prior.components(self.prior_states).sum(0)) / self.unit
        start = _padded(method, centred.astype(schedule.dtype))
        return np.broadcast_to(start, (members, schedule.chains, *start.shape[-2:]))

    def fit(self, method: str, targets: Targets, start: Floats, schedule: Schedule, draws: int) -> DynamicChains:
        """From the roots' values ``start`` ([members, chains,] 2, rows)."""
        starts = self._starts(method, targets.members, start, schedule)

        def run(members: Indices, sampler: Sampler) -> DynamicChains:
            inputs = self._inputs(method, targets.take(members), schedule)
            return _started(method, sampler, inputs, starts[members], schedule, draws)

        return self._in_batches(method, targets.members, schedule, run)

    def extend(self, method: str, targets: Targets, chains: DynamicChains, draws: int) -> DynamicChains:
        def run(members: Indices, sampler: Sampler) -> DynamicChains:
            inputs = self._inputs(method, targets.take(members), chains.schedule)
            return extend_chains(sampler, inputs, chains.take(members), draws)

        return self._in_batches(method, targets.members, chains.schedule, run)

    def _inputs(self, method: str, targets: Targets, schedule: Schedule) -> Inputs:
        dtype = schedule.dtype
        padded = partial(_padded, method)
        prior, to_states = self.prior.centred() if dtype == "float32" else (self.prior, np.eye(0))
        uncentring = None if prior is self.prior else Uncentring(f=padded(self.prior.f.T).T, to_states=to_states)
        prior_components = self.prior.components(self.prior_states)
        gaussian_components = ((self.gaussian_components - prior_components) / self.unit).astype(dtype)
        shared = None
        if prior.half_width is not None:
            half_width = prior.half_width.paths(self.unit, dtype, padded=method != "nuts", parallel=self.parallel)
            shared = SharedParts(half_width=half_width, warmup=np.int32(schedule.warmup))
        model = PathModel(
            paths=prior.paths(self.unit, dtype, padded=method != "nuts", parallel=self.parallel),
            gaussian_components=on_device(padded(gaussian_components), dtype),
            uncentring=on_device(uncentring, dtype),
            shared=shared,
        )
        target = targets.for_kernels(prior_components.sum(0), self.unit, padded)
        return Inputs(model=model, target=on_device(target, dtype), rows=self.prior.rows)

    def _in_batches(
        self, method: str, members: int, schedule: Schedule, run: Callable[[Indices, Sampler], DynamicChains]
    ) -> DynamicChains:
        states = len(self.prior.m0)
        is_parallel = platform() != "cpu" if self.parallel is None else self.parallel
        is_dense = is_parallel or self.prior.adaptive_factors is not None
        bytes_each = 8 * schedule.chains * self.prior.rows * (16 + 12 * states + 8 * states**2 * is_dense)
        is_shared = self.prior.half_width is not None

        def batch(some: Indices) -> DynamicChains:
            is_compact = len(some) * schedule.chains * states**2 <= _MOST_COMPACT_WORK
            return run(some, path_sampler(method, is_shared, schedule.warmup, self.keep_states, is_compact))

        return in_batches(members, schedule.chains, bytes_each, batch)


class Fold(NamedTuple):
    """``start`` is the roots' values, shaped (members, 1, 2, rows)."""

    problem: DynamicProblem
    targets: Targets
    start: Floats


def _stacked(*parts: np.ndarray) -> np.ndarray:
    """One fold's ``W`` can vary with time where another's does not."""
    return np.stack(np.broadcast_arrays(*parts))


def fit_folds(method: str, folds: Sequence[Fold], schedule: Schedule, draws: int) -> list[DynamicChains]:
    """Fit problems of one shape in one run, in which each member of each fold is a member."""
    each = folds[0].targets.members
    starts = np.concatenate([fold.problem._starts(method, each, fold.start, schedule) for fold in folds])

    def own_model(member: int) -> OwnModel:
        fold = folds[member // each]
        inputs = fold.problem._inputs(method, fold.targets.take(np.array([member % each])), schedule)
        assert isinstance(inputs.target, Target)
        target = jax.tree.map(lambda values: values[0], by_member(inputs.target))
        return OwnModel(target=target, fields=inputs.model._asdict())

    def run(members: Indices, sampler: Sampler) -> DynamicChains:
        own = jax.device_put(jax.tree.map(_stacked, *map(own_model, members)))
        nothing_shared = PathModel._make([None] * len(PathModel._fields))
        inputs = Inputs(model=nothing_shared, target=own, rows=folds[0].problem.prior.rows)
        return _started(method, sampler, inputs, starts[members], schedule, draws)

    return folds[0].problem._in_batches(method, len(starts), schedule, run).split(len(folds))
