"""The block of state paths: trend, season and dynamic regression."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike
from numpyro import distributions

from rqr_jax.core.checks import as_response, check_choice
from rqr_jax.inference.dynamic.evolution import AdaptiveDiscount, Evolution, SharedMidpoint, centres_covariates, copied
from rqr_jax.inference.dynamic.gaussian_fit import Plan
from rqr_jax.inference.dynamic.model import Components
from rqr_jax.inference.dynamic.plan import check_proper
from rqr_jax.inference.dynamic.recipe import DynamicPlanner, Recipe
from rqr_jax.inference.targets import Request
from rqr_jax.kernels.dynamic.paths import Paths
from rqr_jax.kernels.traced.marks import path_site, path_values
from rqr_jax.zoo.blocks.shares import SIDES, USUAL_COVERAGE, Response, Side, concrete, shares

_PRIOR_DRAWS = 32


def _typical_size(paths: Paths) -> float:
    rows, size = paths.system.f.shape
    shocks = jnp.asarray(np.random.default_rng(0).normal(size=(_PRIOR_DRAWS, rows + 1, size)))
    return float(jnp.sqrt(jnp.mean(path_values(paths, shocks) ** 2)))


def _planned(y: np.ndarray, components: Components, evolution: Evolution, coverage: float) -> Plan:
    recipe = Recipe(parts=components.parts, evolution=copied(evolution), is_centred=centres_covariates(evolution))
    return DynamicPlanner(y, recipe, Request.checked(0.0, None, "auto", None, len(y), "nuts"), coverage).plan


def states(
    name: str,
    components: Components,
    evolution: Evolution | None = None,
    *,
    y: ArrayLike,
    on: str = "both",
    level: bool = True,
    coverage: float = USUAL_COVERAGE,
) -> Array:
    """State paths, with the prior that ``sample_dynamic(y, components, evolution, coverage=coverage)`` has.

    On "both", the ``evolution`` says whether the roots share a midpoint or each has a path. On the "midpoint" or the
    "width" there is one path; the width's starts at zero, and its size is sampled. To forecast, end ``y`` with NaN.

    >>> import rqr_jax as rqr
    >>> from numpyro.handlers import seed
    >>> y = np.cumsum(np.random.default_rng(0).normal(size=60))
    >>> seed(states, 0)("level", rqr.Trend(), rqr.FixedEvolution(1.0), y=y).shape
    (2, 60)
    """
    evolution = evolution or SharedMidpoint()
    check_choice("on", on, SIDES)
    if not isinstance(components, Components):
        raise ValueError(f"components must be a sum such as rqr.Trend() + rqr.Seasonal(12); got {components!r}.")
    if isinstance(evolution, AdaptiveDiscount):
        raise ValueError("An adaptive discount is no prior, so no NumPyro model has one. Use rqr.Discount(factors).")
    check_proper(evolution, tilted=False, method="nuts", learns_rate=False)
    values = as_response(concrete("y", y))
    dtype = jnp.result_type(float).name
    # NumPyro traces the model, and the Gaussian fit needs numbers.
    with jax.core.eval_context():
        plan = _planned(values, components, evolution, coverage)
        prior = plan.prior
        unit = plan.noise.sd
        paths = prior.paths(unit, dtype, padded=False)
        width = None if prior.half_width is None else prior.half_width.paths(unit, dtype, padded=False, parallel=False)
        size = _typical_size(paths.with_scales(paths.starting_scales())) if on == "width" else 1.0
    if (law := paths.scale_prior) is not None:
        scales = numpyro.sample(f"{name}_scales", distributions.InverseGamma(law.shape, law.rate).to_event(1))
        paths = paths.with_scales(scales)
    response = Response.of(values, len(values))._replace(half_width=plan.noise.typical_window().half_width)
    mean = prior.components(plan.prior_states).sum(0)
    if not level and "trend" in prior.names:
        mean = mean - mean[response.observed].mean()

    if on == "both" and width is None:
        return mean + unit * path_site(name, paths, 2)

    def side_values(side: Side) -> Array:
        if not side.on_width:
            return mean + unit * path_site(side.name, paths)
        if on == "width" or width is None:
            return side.scales(1, 0.0, None) * path_site(side.name, paths) / size
        start = width.system.m0 * level
        return unit * path_site(side.name, width._replace(system=replace(width.system, m0=start)))

    if on == "midpoint":
        response = response._replace(mean=0.0, sd=unit)
    return shares(name, response, on, level and on != "both", side_values)
