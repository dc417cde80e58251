"""The prior of a shared midpoint, from the Gaussian model's most likely variances, and of its slow half-width."""

from dataclasses import replace

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.dynamic.evolution import SharedMidpoint, by_time
from rqr_jax.inference.dynamic.gaussian_fit import GaussianFit, Plan
from rqr_jax.inference.dynamic.model import Components
from rqr_jax.inference.dynamic.noise_scale import NoiseScale
from rqr_jax.inference.dynamic.path_prior import HalfWidthPrior
from rqr_jax.inference.pilot.noise import Noise

# As shares of the pilot's half-width.
_START_SD = 0.25


def _template(model: Components, gaussian: GaussianFit) -> tuple[Floats, Floats]:
    """A diagonal ``W`` (1, states, states) that follows each covariate's units, and its groups (groups, states)."""
    groups = model.variance_groups()
    mean_squares = np.mean(gaussian.prior.f**2, axis=0)
    return np.diag(gaussian.unit**2 * groups.sum(0) / np.where(mean_squares > 0, mean_squares, 1))[None], groups


def shared_plan(
    evolution: SharedMidpoint, model: Components, gaussian: GaussianFit, coverage: float, noise_scale: NoiseScale
) -> Plan:
    prior = gaussian.prior
    scale = noise_scale.values
    local = noise_scale.local
    if evolution.W is None:
        template, groups = _template(model, gaussian)
        # Where the noise grows with time, the midpoint's steps often grow with it.
        templates = [template] if local is None else [template, template * (local / local.mean())[:, None, None] ** 2]
    else:
        templates = [by_time("W", evolution.W, len(prior.m0), prior.rows)]
        groups = np.zeros((0, len(prior.m0)))
    fits = [(gaussian.most_likely(W, groups), W) for W in templates]
    variances, W = min(fits, key=lambda fit: fit[0].deviance)
    W = W * variances.state_factors[:, None]
    states = gaussian.smoothed_states(W, variances.noise)

    size = np.ones(prior.rows) if scale is None else scale
    observed = gaussian.observed
    y = (gaussian.y / size)[observed]
    fitted = (prior.components(states).sum(0) / size)[observed]
    # The degrees of freedom by which the residuals fall short of the noise.
    variance = variances.noise * gaussian.unit**2 / np.mean((gaussian.weights * size**2)[observed])
    parameters = len(y) * float(np.clip(1 - np.mean((y - fitted) ** 2) / variance, 0, 1 - 1e-6))
    noise = Noise(y, fitted, parameters, coverage)
    half_width = noise.typical_window().half_width
    half_width_prior = HalfWidthPrior(
        scale=size,
        pattern=noise_scale.pattern,
        mean=half_width,
        start_sd=_START_SD * half_width,
        drift=float(evolution.width_drift),
    )
    return Plan(
        prior=replace(prior, W=W, half_width=half_width_prior),
        discount=None,
        prior_states=gaussian.prior_states,
        gaussian_states=states,
        noise=noise,
        scale=scale,
    )
