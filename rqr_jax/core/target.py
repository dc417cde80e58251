"""The data's part of the generalized posterior, in the form that every kernel reads."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from rqr_jax.core.arrays import NumpyOrJax, PerRow, Scalar
from rqr_jax.core.checks import check_coverage
from rqr_jax.core.loss import loss
from rqr_jax.runtime.compiling import is_traced
from rqr_jax.storage.records import storable


@storable("gamma-law")
class GammaLaw(NamedTuple):
    """The law of a learned rate, or of the inverse of a learned variance."""

    shape: NumpyOrJax
    rate: NumpyOrJax


class Target(NamedTuple):
    """``exp(−Σ rate·loss)``. A row with rate 0 is missing or padding.

    With a ``rate_prior``, every rate is multiplied by one learned factor that has this prior.
    """

    y: PerRow
    rate: PerRow
    tilt: PerRow
    coverage: Scalar
    rate_prior: GammaLaw | None = None

    def row_energies(self, root1: PerRow, root2: PerRow) -> PerRow:
        return self.rate * loss(self.y, root1, root2, self.coverage, self.tilt)

    def energy(self, root1: PerRow, root2: PerRow) -> Scalar:
        return jnp.sum(self.row_energies(root1, root2))

    def with_rate_factor(self, factor: Scalar | None) -> "Target":
        return self if factor is None else self._replace(rate=factor * self.rate)


def make_target(
    y: ArrayLike,
    *,
    rate: ArrayLike,
    coverage: ArrayLike = 0.9,
    tilt: ArrayLike = 0.0,
    rate_prior: tuple[ArrayLike, ArrayLike] | None = None,
) -> Target:
    """A `Target` from responses with NaN gaps, and a rate and tilt that are numbers or one value per row.

    Under a ``rate_prior``, the shape and rate of a gamma law, Gibbs and HMC learn a factor on the rate. That has no
    proper target with a tilt.
    """
    if not is_traced(coverage):
        coverage = check_coverage(coverage)
    y = jnp.asarray(y) * 1.0
    if y.ndim != 1:
        raise ValueError(f"y must have shape (rows,); got {y.shape}.")
    missing = jnp.isnan(y)
    return Target(
        y=jnp.where(missing, 0, y),
        rate=jnp.where(missing, 0, jnp.broadcast_to(jnp.asarray(rate, y.dtype), y.shape)),
        tilt=jnp.broadcast_to(jnp.asarray(tilt, y.dtype), y.shape),
        coverage=jnp.asarray(coverage, y.dtype),
        rate_prior=None if rate_prior is None else GammaLaw(*jnp.asarray(rate_prior, y.dtype)),
    )
