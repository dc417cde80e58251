"""Each static kernel in the form that the runner takes, with the arrays that it reads."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from rqr_jax import kernels
from rqr_jax.core.target import Target
from rqr_jax.inference.runner.chains import HmcGuide
from rqr_jax.inference.runner.draws import StaticDraws
from rqr_jax.inference.runner.programs import Inputs, OwnModel, Sampler, by_member
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.kernels.nuts import NutsState
from rqr_jax.kernels.static.gibbs import GibbsState
from rqr_jax.kernels.static.gram import lay_out
from rqr_jax.kernels.static.hmc import HmcState, screened_hmc
from rqr_jax.kernels.static.horseshoe import HorseshoeState
from rqr_jax.kernels.static.row_blocks import RowBlocks
from rqr_jax.kernels.static.screen import Screen
from rqr_jax.kernels.static.screening import make_screen
from rqr_jax.kernels.static.vb import VbState
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.kernel_arrays import on_device

# In values that each gradient reads.
_WORK_WORTH_HALVING = 4000
_CACHED_VALUES = 2**17


class _HmcModel(NamedTuple):
    rows: RowBlocks
    warmup: np.int32


class _HorseshoeModel(NamedTuple):
    roots: kernels.LinearRoots
    shrinkage: kernels.Shrinkage


def _hmc(model: _HmcModel, screen: Screen) -> kernels.Kernel:
    return screened_hmc(model.rows, screen, model.warmup)


def _horseshoe(model: _HorseshoeModel, target: Target) -> kernels.Kernel:
    return kernels.horseshoe_gibbs(model.roots, target, model.shrinkage)


def _record(model: PyTree, state: GibbsState | HmcState | HorseshoeState | NutsState) -> StaticDraws:
    if isinstance(state, NutsState):
        return StaticDraws(position=state.position, diverging=state.diverging)
    global_variance = state.global_variance if isinstance(state, HorseshoeState) else None
    return StaticDraws(position=state.position, global_variance=global_variance, rate_factor=state.rate_factor)


def _whole_state(model: PyTree, state: VbState) -> VbState:
    return state


@jax.jit
def _linear_roots(rows: RowBlocks) -> kernels.LinearRoots:
    X = jnp.asarray(rows.columns.mT.reshape(rows.y.size, -1), rows.y.dtype)
    return kernels.LinearRoots(columns=X.T, layout=lay_out(X), prior=rows.prior)


def hmc_sampler(rows: RowBlocks, target: Target, guide: HmcGuide, schedule: Schedule) -> tuple[Sampler, Inputs]:
    """The screen is made wherever the ``rows`` are: in NumPy, or on the device."""
    guide = on_device(guide, schedule.dtype) if isinstance(rows.y, jax.Array) else guide
    screen = on_device(make_screen(rows, target, guide.centre, guide.covariance), schedule.dtype)
    model = on_device(_HmcModel(rows=rows, warmup=np.int32(schedule.warmup)), schedule.dtype)
    sampler = Sampler(
        build=_hmc,
        record=_record,
        in_halves=screen.near.table.size >= _WORK_WORTH_HALVING,
        most_at_once=_CACHED_VALUES // math.prod(screen.near.table.shape[1:]) if platform() == "cpu" else None,
    )
    return sampler, Inputs(model=model, target=screen, rows=screen.near.rates.shape[-1])


def every_row_sampler(
    method: str, rows: RowBlocks, target: Target, shrinkage: kernels.Shrinkage | None, schedule: Schedule
) -> tuple[Sampler, Inputs]:
    """Gibbs, NUTS or variational Bayes, each of which visits every row at every step."""
    roots = _linear_roots(on_device(rows, schedule.dtype))
    inputs = Inputs(model=roots, target=on_device(target, schedule.dtype), rows=rows.y.size)
    if rows.prior.varies_by_member:
        own = OwnModel(target=by_member(target), fields={"prior": rows.prior})
        inputs = inputs._replace(target=on_device(own, schedule.dtype))
    if shrinkage is not None:
        model = _HorseshoeModel(roots=roots, shrinkage=on_device(shrinkage, schedule.dtype))
        return Sampler(build=_horseshoe, record=_record), inputs._replace(model=model)
    samplers = {
        "gibbs": Sampler(build=kernels.static_gibbs, record=_record),
        "nuts": Sampler(build=kernels.static_nuts, record=_record, options=(schedule.warmup,), warms_up_itself=True),
        "vb": Sampler(build=kernels.static_vb, record=_whole_state),
    }
    return samplers[method], inputs
