"""From the user's evolution to a `PathPrior`, taking from a Gaussian fit whatever was left open."""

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
    Evolution,
    FixedEvolution,
    Independent,
    LearnedScales,
    SharedMidpoint,
    by_time,
)
from rqr_jax.inference.dynamic.gaussian_fit import GaussianFit, Plan, uneven_scale
from rqr_jax.inference.dynamic.path_prior import PathPrior
from rqr_jax.inference.dynamic.shared_plan import shared_plan
from rqr_jax.inference.dynamic.start_prior import start_prior
from rqr_jax.inference.pilot.line import observed_rows
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.inference.rates import RateRequest
from rqr_jax.population.anchors import normal_edge

# A midpoint that moves quickly can start far from the fit with no evolution.
_SHARED_WIDENING = 3.0


class _Resolved(NamedTuple):
    """``gaussian_W`` is what the Gaussian fit smooths with, and ``discount`` the settings of a frozen template."""

    prior: PathPrior
    gaussian_W: Floats
    discount: Discount | None = None


def check_proper(evolution: Evolution, tilted: bool, method: str, learns_rate: bool) -> None:
    """Refuse the combinations that have no target."""
    if not isinstance(evolution, Evolution):
        raise ValueError(
            "evolution must be None, or rqr.SharedMidpoint, rqr.FixedEvolution, rqr.Discount, rqr.LearnedScales or "
            f"rqr.AdaptiveDiscount; got {evolution!r}."
        )
    if isinstance(evolution, LearnedScales) and (tilted or method == "map"):
        reason = "A tilt with learned scales has no proper target" if tilted else "Learned scales have no useful mode"
        raise ValueError(
            f"{reason}. Sample the scales at tilt 0, then freeze them with evolution=post.frozen_evolution()."
        )
    if isinstance(evolution, AdaptiveDiscount) and (tilted or learns_rate or method != "gibbs"):
        cause = "a tilt" if tilted else "a learned rate" if learns_rate else f"method={method!r}"
        raise ValueError(
            f"An adaptive discount has no target for {cause}. Use rqr.Discount(factors), which freezes W and is exact."
        )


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
    """A default prior has its median near ``likely_W``."""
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
        rate = shape * np.exp(
            noisy @ np.log(likely / np.where(variances > 0, variances, 1)) / np.maximum(noisy.sum(1), 1)
        )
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


def _independent_plan(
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


def plan(y: Floats, model: Components, evolution: Evolution, request: RateRequest, coverage: float) -> Plan:
    observed = observed_rows(y, request.given)
    is_shared = isinstance(evolution, SharedMidpoint)
    f, G = model.matrices(len(y))
    start = start_prior(model, y, observed, widening=_SHARED_WIDENING if is_shared else 1.0)
    noiseless = PathPrior(
        rows=len(y),
        names=model.names,
        sizes=model.sizes,
        state_names=model.state_names,
        covariate_names=model.covariate_names,
        f=f,
        G=G,
        m0=start.m0,
        C0=start.C0,
        W=np.zeros_like(start.C0[None]),
    )

    def attempt(scale: Floats | None) -> Plan:
        size = np.ones(len(y)) if scale is None else scale / scale.mean()
        weights = size**-2 if request.given is None or is_shared else request.given
        gaussian = GaussianFit(noiseless, y, observed * weights, start.static_sd)
        if isinstance(evolution, SharedMidpoint):
            return shared_plan(evolution, model, gaussian, coverage, None if scale is None else size)
        return _independent_plan(evolution, model, gaussian, coverage, scale)

    even = attempt(None)
    # Rates that favour the quiet rows are safe only if the roots can follow the noise.
    chooses_discount = request.is_auto and isinstance(evolution, Discount) and evolution.factors is None
    if not (is_shared or chooses_discount):
        return even
    scale = uneven_scale(np.where(observed, y, np.nan) - noiseless.components(even.gaussian_states).sum(0), coverage)
    return even if scale is None else attempt(scale)
