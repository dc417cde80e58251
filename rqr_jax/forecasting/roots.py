"""For each coverage and horizon: online roots on the filter bank's scaled errors, and their adaptive calibration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.forecasting.constants import Constants
from rqr_jax.forecasting.filter_bank import COLUMNS, Forecasts
from rqr_jax.kernels.online import OnlineRoots, online_update
from rqr_jax.storage.records import storable


@storable("linear-tail")
class LinearTail(NamedTuple):
    """Where a log scale's growth turns linear: ``headroom`` above both the centre and the ``usual_top``.

    Otherwise the wide interval that follows a spike would reach absurd heights. Those two are in working units, of
    which one is ``unit`` on the log scale. With no log, the top is infinite.
    """

    usual_top: NumpyOrJax
    headroom: NumpyOrJax
    unit: NumpyOrJax

    def applied(self, forecasts: Forecasts, ends: NumpyOrJax) -> NumpyOrJax:
        scale = forecasts.scale[:, None]
        below_top = jnp.maximum(self.usual_top - forecasts.centre[:, None], 0)
        excess = self.unit * jnp.maximum(scale * ends - below_top - self.headroom, 0)
        return ends - (excess - jnp.log1p(excess)) / (self.unit * scale)


@storable("root-settings")
class RootSettings(NamedTuple):
    """Each array is (levels, horizon), with a last axis of 2 for a pair. They are in the bank's scales."""

    coverage: NumpyOrJax
    rate: NumpyOrJax
    tilt: NumpyOrJax
    fixed_tilt: NumpyOrJax  # In working units, and added to the tilt.
    tilt_range: NumpyOrJax  # The pair within which that sum is kept.
    error_range: NumpyOrJax  # The pair to which errors are clipped before the roots see them.
    start: NumpyOrJax  # The first pair of roots.
    stretch: NumpyOrJax  # Each side's half-width is multiplied by stretch·exp(α),
    step_size: NumpyOrJax  # and α moves by this for each miss.
    each_side: NumpyOrJax  # Whether the sides are calibrated apart.
    tail: LinearTail

    def tilts_at(self, scale: NumpyOrJax) -> NumpyOrJax:
        """A tilt that suits the usual ``scale`` could make a root run away in a quiet stretch, so it is clipped."""
        return (self.tilt + self.fixed_tilt / scale).clip(self.tilt_range[..., 0], self.tilt_range[..., 1])


@storable("root-snapshot")
class RootSnapshot(NamedTuple):
    mean: NumpyOrJax  # (levels, horizon, 2, columns)
    alpha: NumpyOrJax  # (levels, horizon, 2)


@storable("root-state")
class RootState(NamedTuple):
    """``history`` is a ring of the last snapshots, of which the newest is at ``clock`` modulo the horizon."""

    clock: NumpyOrJax
    covariance: NumpyOrJax
    history: RootSnapshot


class RootInputs(NamedTuple):
    y: NumpyOrJax
    forecasts: Forecasts


def _prior_covariance(constants: Constants, settings: RootSettings) -> NumpyOrJax:
    half_width = (settings.start[..., 1:] - settings.start[..., :1]) / 2
    sd = half_width * np.r_[constants.intercept_sd, np.full(COLUMNS - 1, constants.slope_sd)]
    return sd[..., None, :, None] ** 2 * np.eye(COLUMNS)


def start(constants: Constants, settings: RootSettings) -> RootState:
    _, horizon = settings.rate.shape
    snapshot = RootSnapshot(mean=settings.start[..., None] * np.eye(COLUMNS)[0], alpha=np.zeros(settings.start.shape))
    return RootState(
        clock=np.zeros((), np.int32),
        covariance=np.repeat(_prior_covariance(constants, settings), 2, axis=2),
        history=RootSnapshot._make(np.repeat(values[None], horizon, axis=0) for values in snapshot),
    )


def step(
    constants: Constants, settings: RootSettings, state: RootState, inputs: RootInputs
) -> tuple[RootState, RootSnapshot, Array]:
    """Take in one value. Also gives the ends (levels, horizon, 2) that were issued for it, in the bank's scales."""
    forecasts = inputs.forecasts
    each = jnp.arange(len(forecasts.centre))
    now = jax.tree.map(lambda ring: ring[state.clock % len(each)], state.history)
    then = jax.tree.map(lambda ring: ring[(state.clock - each) % len(each), :, each].swapaxes(0, 1), state.history)
    roots = jnp.einsum("lhkc,hc->lhk", then.mean, forecasts.columns)
    half_width = jnp.maximum(jnp.abs(jnp.diff(roots)), constants.floor_share * jnp.diff(settings.start)) / 2
    sides = jnp.array([-1.0, 1.0])
    ends = roots.mean(-1, keepdims=True) + sides * half_width * settings.stretch * jnp.exp(then.alpha)
    ends = jnp.asarray(settings.tail.applied(forecasts, ends))

    residuals = forecasts.scaled_errors(inputs.y)
    misses = sides * (residuals[:, None] - ends) > 0
    allowed = (1 - settings.coverage)[..., None]
    excess = jnp.where(settings.each_side[..., None], misses - allowed / 2, misses.any(-1, keepdims=True) - allowed)
    alpha = now.alpha + jnp.where(jnp.isnan(residuals)[:, None], 0, settings.step_size[..., None] * excess)

    tilt = jnp.asarray(settings.tilts_at(forecasts.scale))
    drift = constants.root_drift * _prior_covariance(constants, settings)
    drifted = OnlineRoots(mean=now.mean, covariance=jnp.add(state.covariance, drift))
    clipped = jnp.clip(residuals, *jnp.unstack(settings.error_range, axis=-1))
    update = jax.vmap(jax.vmap(online_update), (0, None, 0, 0, 0, 0))
    updated = update(drifted, jnp.asarray(forecasts.columns), clipped, settings.coverage, tilt, settings.rate)
    snapshot = RootSnapshot(mean=updated.mean, alpha=jnp.clip(alpha, -constants.most_alpha, constants.most_alpha))
    return state._replace(clock=state.clock + 1, covariance=updated.covariance), snapshot, ends
