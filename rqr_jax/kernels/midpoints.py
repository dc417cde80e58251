"""The loss in terms of the roots' midpoint and half-width."""

import jax.numpy as jnp

from rqr_jax.core.arrays import BothRoots, PerRow
from rqr_jax.core.loss import both_roots, half_width_of, midpoint_of
from rqr_jax.core.target import Target


def row_energies(target: Target, midpoint: PerRow, half_width: PerRow) -> PerRow:
    return target.row_energies(midpoint - half_width, midpoint + half_width)


def _blurred_weights(target: Target, midpoint: PerRow, half_width: PerRow, blur: PerRow) -> PerRow:
    """``rate·(c − 1{inside})``, with the step at each end spread over ``blur``."""
    depth = jnp.abs(half_width) - jnp.abs(target.y - midpoint)
    return target.rate * (target.coverage - jnp.clip(0.5 + depth / (2 * blur + 1e-30), 0, 1))


def midpoint_slopes(target: Target, midpoint: PerRow, half_width: PerRow, blur: PerRow) -> PerRow:
    """The derivative of `row_energies`, with each kink spread over ``blur``, which lets HMC take longer steps."""
    weights = _blurred_weights(target, midpoint, half_width, blur)
    return 2 * (weights * (midpoint - target.y) - target.rate * target.coverage * target.tilt)


def half_width_slopes(target: Target, midpoint: PerRow, half_width: PerRow, blur: PerRow) -> PerRow:
    return -2 * half_width * _blurred_weights(target, midpoint, half_width, blur)


def root_slopes(target: Target, roots: BothRoots, blur: PerRow) -> BothRoots:
    """The same derivative, by each root."""
    sides = jnp.asarray(midpoint_of(roots)), jnp.asarray(half_width_of(roots))
    by_midpoint = midpoint_slopes(target, *sides, blur)
    return jnp.asarray(both_roots(by_midpoint, half_width_slopes(target, *sides, blur))) / 2
