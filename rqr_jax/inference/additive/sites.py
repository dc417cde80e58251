"""Additive roots as a NumPyro model: the sites that it has, and the function that samples them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rqr_jax.core.loss import both_roots
from rqr_jax.core.target import Target
from rqr_jax.kernels.additive.roots import AdditiveRoots, Position
from rqr_jax.kernels.factor import density_term, factor

SCALES_SITE = "scales"


class Site(NamedTuple):
    """One term's coefficients, which are neighbours in a position."""

    name: str
    shape: tuple[int, ...]


def sampled_position(roots: AdditiveRoots, sites: tuple[Site, ...]) -> Position:
    """Every site is standard normal. Sampled scales multiply them, so that NUTS meets no funnel at a small one."""
    import numpyro  # Slow to load, and the fast sampler does without it.
    from numpyro import distributions

    normals = (numpyro.sample(site.name, distributions.Normal().expand(site.shape).to_event()) for site in sites)
    position = jnp.concat([normal.ravel() for normal in normals])
    if roots.scales is None:
        return position
    scales = numpyro.sample(SCALES_SITE, distributions.Uniform(0, roots.scales.bound).to_event(1))
    return position * roots.scales.deviations(scales)


def additive_model(roots: AdditiveRoots, target: Target, sites: tuple[Site, ...]) -> Array:
    """Gives both roots, shaped (2, rows)."""
    values = roots.values(sampled_position(roots, sites))
    density_term("anchor", -roots.anchor.row_energies(target.y, values.midpoint, values.offset))
    lower, upper = both = jnp.asarray(both_roots(values.midpoint, values.half_width))
    factor("rqr", target.y, lower, upper, target.coverage, target.tilt, rate=target.rate)
    return both
