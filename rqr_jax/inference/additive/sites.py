"""Additive roots as a NumPyro model: the sites that it has, and the function that samples them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rqr_jax.core.arrays import Floats
from rqr_jax.core.loss import both_roots
from rqr_jax.core.target import Target
from rqr_jax.kernels.additive.roots import AdditiveRoots, Position
from rqr_jax.kernels.factor import density_term, loss_term, loss_terms

SCALES_SITE = "scales"


class Site(NamedTuple):
    """One term's coefficients, which are neighbours in a position."""

    name: str
    shape: tuple[int, ...]


def sampled_position(roots: AdditiveRoots, sites: tuple[Site, ...]) -> Position:
    """Every site is standard normal. Sampled scales multiply them, so that NUTS meets no funnel at a small one."""
    import numpyro  # Slow to load, and the fast sampler does without it.
    from numpyro import distributions

    from rqr_jax.kernels.traced.marks import linear_site

    position = jnp.concat([linear_site(site.name, *site.shape).ravel() for site in sites])
    if roots.scales is None:
        return position
    scales = numpyro.sample(SCALES_SITE, distributions.Uniform(0, roots.scales.bound).to_event(1))
    return position * roots.scales.deviations(scales)


def additive_model(
    roots: AdditiveRoots, target: Target, sites: tuple[Site, ...], centre: Floats | float = 0.0, unit: float = 1.0
) -> Array:
    """Gives both roots (2, rows) in the response's units. The arrays are less ``centre``, in multiples of ``unit``."""
    values = roots.values(sampled_position(roots, sites))
    density_term("anchor", -roots.anchor.row_energies(target.y, values.midpoint, values.offset))
    lower, upper = both = jnp.asarray(both_roots(values.midpoint, values.half_width))
    terms = loss_terms(target.y, lower, upper, target.coverage, target.tilt, target.rate)
    loss_term("rqr", terms.log_density(), terms.in_units(centre, unit))
    return unit * both + centre
