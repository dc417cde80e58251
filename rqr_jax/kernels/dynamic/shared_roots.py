"""Dynamic roots ``m ∓ h``, where the midpoint and the half-width have independent state paths."""

from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jax.typing import ArrayLike

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.loss import half_width_of, midpoint_of
from rqr_jax.core.sites import Sites
from rqr_jax.core.target import Target
from rqr_jax.kernels.dynamic.paths import Path, Paths, checked_values
from rqr_jax.kernels.midpoints import row_energies
from rqr_jax.storage.records import storable

_Each = TypeVar("_Each")


@storable("midpoint-and-half-width")
class Shared(NamedTuple, Generic[_Each]):
    """One thing for each of the two paths. ``Shared[Paths]``, from two calls of `make_paths`, is the model."""

    midpoint: _Each
    half_width: _Each


def energy(model: Shared[Paths], target: Target, paths: Shared[Path]) -> Scalar:
    """Minus the log density, in terms of the shocks."""
    assert paths.midpoint.shocks is not None and paths.half_width.shocks is not None
    losses = row_energies(target, model.midpoint.values(paths.midpoint), model.half_width.values(paths.half_width))
    return losses.sum() + (jnp.sum(paths.midpoint.shocks**2) + jnp.sum(paths.half_width.shocks**2)) / 2


def through(model: Shared[Paths], position: ArrayLike, target: Target) -> Shared[Path]:
    """The paths nearest to both roots' values ``position`` that the prior allows."""
    for paths in model:
        if paths.scale_prior is not None or paths.discounts is not None:
            raise ValueError("A shared midpoint needs a frozen W: neither learned scales nor an adaptive discount.")
    roots = checked_values(model.midpoint, position, target)
    return Shared(
        midpoint=model.midpoint.solve(Sites.observing(midpoint_of(roots), target.rate)),
        half_width=model.half_width.solve(Sites.observing(jnp.abs(half_width_of(roots)), target.rate)),
    )
