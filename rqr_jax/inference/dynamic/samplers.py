"""Each dynamic kernel in the form that the runner takes, and what its draws keep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax import kernels
from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.target import Target
from rqr_jax.inference.runner.draws import DynamicDraws
from rqr_jax.inference.runner.programs import Sampler
from rqr_jax.kernels.dynamic.gibbs import DynamicState
from rqr_jax.kernels.dynamic.nuts import unpack, unpack_shared
from rqr_jax.kernels.dynamic.shared_gibbs import SharedState
from rqr_jax.kernels.ecm import EcmState
from rqr_jax.kernels.nuts import NutsState
from rqr_jax.statespace.system import States


class Uncentring(NamedTuple):
    """The user's own ``f``, and the matrix that gives the user's states from those of centred covariates."""

    f: NumpyOrJax
    to_states: NumpyOrJax


class SharedParts(NamedTuple):
    """What a shared midpoint adds to a model."""

    half_width: kernels.Paths
    warmup: np.int32


class PathModel(NamedTuple):
    paths: kernels.Paths
    gaussian_components: NumpyOrJax
    uncentring: Uncentring | None
    shared: SharedParts | None

    @property
    def roots(self) -> kernels.Paths | kernels.Shared[kernels.Paths]:
        if self.shared is None:
            return self.paths
        return kernels.Shared(midpoint=self.paths, half_width=self.shared.half_width)


@dataclass(frozen=True)
class _Build:
    """Compares by value, so that equal samplers share compiled code."""

    kernel: Callable[..., kernels.Kernel]

    def __call__(self, model: PathModel, target: Target, *options: int) -> kernels.Kernel:
        if self.kernel is kernels.shared_gibbs and model.shared is not None:
            return self.kernel(model.roots, target, model.shared.warmup)
        return self.kernel(model.roots, target, *options)


_State = DynamicState | SharedState | NutsState | EcmState


def _independent_state(paths: kernels.Paths, state: _State) -> DynamicState:
    if isinstance(state, NutsState):
        return unpack(paths, state.position)
    if isinstance(state, EcmState):
        return DynamicState.of(state.position)
    assert isinstance(state, DynamicState)
    return state


def _shared_states(model: kernels.Shared[kernels.Paths], state: _State) -> kernels.Shared[States]:
    if isinstance(state, NutsState):
        paths: kernels.Shared = unpack_shared(model, state.position)
    else:
        paths = state.position if isinstance(state, EcmState) else state.paths  # type: ignore[assignment]
    return kernels.Shared._make(path.states for path in paths)


@dataclass(frozen=True)
class _Record:
    keep_states: bool

    def __call__(self, model: PathModel, state: _State) -> DynamicDraws:
        roots = model.roots
        if isinstance(roots, kernels.Shared):
            both = _shared_states(roots, state)
            half_width = roots.half_width.system.values(both.half_width).astype(jnp.float32)
            draw = self._of_states(model, both.midpoint[None])._replace(half_width=half_width)
        else:
            own = _independent_state(roots, state)
            draw = self._of_states(model, own.states)._replace(last_W=own.last_W, scales=own.scales)
        return draw._replace(
            rate_factor=getattr(state, "rate_factor", None), diverging=getattr(state, "diverging", None)
        )

    def _of_states(self, model: PathModel, states: Array) -> DynamicDraws:
        system = model.paths.system
        if model.uncentring is not None:
            system = replace(system, f=jnp.asarray(model.uncentring.f))
            states = states @ model.uncentring.to_states.T
        # As distances from the Gaussian fit's, components lose nothing that matters in single precision.
        components = jax.vmap(system.components)(states) - model.gaussian_components[None]
        return DynamicDraws(
            components=components.astype(jnp.float32),
            last_state=states[:, model.paths.last_time],
            states=states.mT if self.keep_states else None,
        )


def _kernel(method: str, is_shared: bool) -> Callable[..., kernels.Kernel]:
    if method == "nuts":
        return kernels.shared_nuts if is_shared else kernels.dynamic_nuts
    if method == "map":
        return kernels.shared_ecm if is_shared else kernels.dynamic_ecm
    return kernels.shared_gibbs if is_shared else kernels.dynamic_gibbs


def path_sampler(method: str, is_shared: bool, warmup: int, keep_states: bool, compact_loops: bool) -> Sampler:
    record = _Record(keep_states)
    build = _Build(_kernel(method, is_shared))
    if method == "nuts":
        return Sampler(build=build, record=record, options=(warmup,), warms_up_itself=True)
    return Sampler(build=build, record=record, compact_loops=compact_loops, in_halves=True)
