"""The prior of independent roots, under each of the paper's four evolutions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_positive, one_or_each
from rqr_jax.core.target import GammaLaw
from rqr_jax.inference.dynamic.components import Components
from rqr_jax.inference.dynamic.evolution import (
    AdaptiveDiscount,
    Discount,
    FixedEvolution,
    Independent,
    LearnedScales,
    by_time,
)
from rqr_jax.inference.dynamic.gaussian_fit import GaussianFit, Plan
from rqr_jax.inference.dynamic.path_prior import PathPrior
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.population.anchors import normal_edge


class _Resolved(NamedTuple):
    """``gaussian_W`` is what the Gaussian fit smooths with, and ``discount`` the settings of a frozen template."""

    prior: PathPrior
    gaussian_W: Floats
    discount: Discount | None = None


def _each_component(name: str, values: ArrayLike, prior: PathPrior) -> Floats:
    return one_or_each(name, as_positive(name, values), len(prior.sizes), "component")


def _chosen_discount(gaussian: GaussianFit, coverage: float, scale: Floats | None) -> tuple[Floats, Floats | float]:
    """The factors and the reference variance. ``scale`` is the noise's deviation at each row, if it is uneven."""
    if scale is None:
        return gaussian.choose_discount(coverage)
    edge, _ = normal_edge(coverage)
    factors, variance = gaussian.choose_discount(coverage, half_width=edge * scale)
    return factors, variance * scale**2 * np.mean(scale[gaussian.observed] ** -2)


def _template(discount: Discount, gaussian: GaussianFit, coverage: float, scale: Floats | None) -> _Resolved:
    prior = gaussian.prior
    factors = discount.factors
    variance = discount.reference_variance
    if factors is None or variance is None:
        chosen_factors, chosen_variance = _chosen_discount(gaussian, coverage, scale)
        factors = chosen_factors if factors is None else factors
        variance = chosen_variance if variance is None else variance
    factors = _each_component("factors", factors, prior)
    variance = as_positive("reference_variance", variance)
    W = gaussian.template(factors, one_or_each("reference_variance", variance, prior.rows))
    settings = Discount(factors=factors, reference_variance=variance[()])
    return _Resolved(prior=replace(prior, W=W), gaussian_W=W, discount=settings)


def _state_variances(W: Floats) -> Floats:
    return np.median(W.diagonal(0, 1, 2), axis=0)


def _with_learned_scales(evolution: LearnedScales, model: Components, prior: PathPrior, likely_W: Floats) -> PathPrior:
    """A default prior is centred near ``likely_W``."""
    membership = np.repeat(np.eye(len(prior.sizes)), prior.sizes, axis=1)
    likely = np.maximum(_state_variances(likely_W), 1e-300)
    noisy_states = np.concatenate([part.noisy for part in model.parts])
    given: ArrayLike = noisy_states
    if evolution.templates is not None:
        given = evolution.templates
    elif evolution.rate is None:
        # Each scale is then the variance that one step adds to its component.
        added = membership @ (likely * np.mean(prior.f**2, axis=0))
        given = noisy_states * likely / (np.where(added > 0, added, 1) @ membership)
    templates = by_time("templates", given, len(prior.m0), prior.rows)
    if templates[:, membership.T @ membership == 0].any():
        raise ValueError("templates must be block-diagonal, with one block per component.")
    shape = _each_component("shape", evolution.shape, prior)
    rate = evolution.rate
    if rate is None:
        variances = _state_variances(templates)
        noisy = membership * (variances > 0)
        log_ratios = np.log(likely / np.where(variances > 0, variances, 1))
        rate = shape * np.exp(noisy @ log_ratios / np.maximum(noisy.sum(1), 1))
    return replace(prior, W=templates, scale_prior=GammaLaw(shape=shape, rate=_each_component("rate", rate, prior)))


def _resolve(
    evolution: Independent, model: Components, gaussian: GaussianFit, coverage: float, scale: Floats | None
) -> _Resolved:
    prior = gaussian.prior
    if isinstance(evolution, FixedEvolution):
        W = by_time("W", evolution.W, len(prior.m0), prior.rows)
        return _Resolved(prior=replace(prior, W=W), gaussian_W=W)
    if isinstance(evolution, Discount):
        return _template(evolution, gaussian, coverage, scale)
    factors, variance = _chosen_discount(gaussian, coverage, scale)
    if isinstance(evolution, AdaptiveDiscount):
        factors = _each_component("factors", evolution.factors, prior)
        return _Resolved(
            prior=replace(prior, adaptive_factors=factors), gaussian_W=gaussian.template(factors, variance)
        )
    W = gaussian.template(factors, variance)
    return _Resolved(prior=_with_learned_scales(evolution, model, prior, W), gaussian_W=W)


def independent_plan(
    evolution: Independent, model: Components, gaussian: GaussianFit, coverage: float, scale: Floats | None
) -> Plan:
    size = np.ones(len(gaussian.y)) if scale is None else scale / scale.mean()
    resolved = _resolve(evolution, model, gaussian, coverage, scale)
    smoothed = gaussian.smooth(resolved.gaussian_W)
    centre = gaussian.prior.components(smoothed.states).sum(0)
    observed = gaussian.observed
    weights = (gaussian.weights * size**2)[observed]
    return Plan(
        prior=resolved.prior,
        discount=resolved.discount,
        prior_states=gaussian.prior_states,
        gaussian_states=smoothed.states,
        noise=Noise((gaussian.y / size)[observed], (centre / size)[observed], smoothed.parameters, coverage, weights),
        scale=None if scale is None else size,
    )
