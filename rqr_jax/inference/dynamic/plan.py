"""From the user's evolution to a `PathPrior`, taking from a Gaussian fit whatever was left open."""

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.dynamic.evolution import (
    AdaptiveDiscount,
    Discount,
    Evolution,
    LearnedScales,
    SharedMidpoint,
)
from rqr_jax.inference.dynamic.gaussian_fit import GaussianFit, Plan
from rqr_jax.inference.dynamic.independent_plan import independent_plan
from rqr_jax.inference.dynamic.model import Components
from rqr_jax.inference.dynamic.noise_scale import NoiseScale, local_scale
from rqr_jax.inference.dynamic.path_prior import PathPrior
from rqr_jax.inference.dynamic.shared_plan import shared_plan
from rqr_jax.inference.dynamic.start_prior import start_prior
from rqr_jax.inference.pilot.line import observed_rows
from rqr_jax.inference.rates import RateRequest

# A midpoint that moves quickly can start far from the fit with no evolution.
_SHARED_WIDENING = 3.0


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

    def gaussian(scale: Floats | None) -> GaussianFit:
        size = np.ones(len(y)) if scale is None else scale / scale.mean()
        weights = size**-2 if request.given is None or is_shared else request.given
        return GaussianFit(noiseless, y, observed * weights, start.static_sd)

    def residuals(planned: Plan) -> Floats:
        return np.where(observed, y, np.nan) - planned.centre

    if isinstance(evolution, SharedMidpoint):
        even = shared_plan(evolution, model, gaussian(None), coverage, NoiseScale(local=None, pattern=None))
        found = NoiseScale.of(model, residuals(even), coverage)
        return even if found.values is None else shared_plan(evolution, model, gaussian(found.values), coverage, found)

    even = independent_plan(evolution, model, gaussian(None), coverage, None)
    # Rates that favour the quiet rows are safe only if W is then chosen so that the roots can follow the noise.
    if not (request.is_auto and isinstance(evolution, Discount) and evolution.factors is None):
        return even
    scale = local_scale(residuals(even), coverage)
    return even if scale is None else independent_plan(evolution, model, gaussian(scale), coverage, scale)
