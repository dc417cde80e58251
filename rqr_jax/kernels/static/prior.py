"""The Gaussian prior of both roots' coefficients. It takes NumPy or JAX arrays, with any leading axes for members."""

from typing import NamedTuple

from jaxtyping import Float

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.loss import both_roots, half_width_of, midpoint_of
from rqr_jax.storage.records import storable


@storable("gaussian-law")
class GaussianLaw(NamedTuple):
    mean: Float[NumpyOrJax, "*members columns"]
    precision: Float[NumpyOrJax, "*members columns columns"]

    def slope(self, values: NumpyOrJax) -> NumpyOrJax:
        """The derivative of minus the log density, at values (..., points, columns)."""
        return (values - self.mean[..., None, :]) @ self.precision


@storable("root-prior")
class RootPrior(NamedTuple):
    """With no ``half_width`` the roots are independent, and each has the law ``location``: the paper's prior.

    Otherwise the roots are ``midpoint ∓ half_width``, and ``location`` is the law of the midpoint.
    """

    location: GaussianLaw
    half_width: GaussianLaw | None = None

    @property
    def is_joint(self) -> bool:
        return self.half_width is not None

    @property
    def varies_by_member(self) -> bool:
        return self.location.mean.ndim > 1

    @property
    def means(self) -> Float[NumpyOrJax, "*members 2 columns"]:
        midpoint = self.location.mean
        return both_roots(midpoint, 0 * midpoint if self.half_width is None else self.half_width.mean)

    @property
    def own_precision(self) -> NumpyOrJax:
        """Of one root, given the other."""
        if self.half_width is None:
            return self.location.precision
        return (self.location.precision + self.half_width.precision) / 4

    @property
    def cross_precision(self) -> NumpyOrJax:
        if self.half_width is None:
            return 0 * self.location.precision
        return (self.location.precision - self.half_width.precision) / 4

    def slope(self, position: NumpyOrJax) -> NumpyOrJax:
        """The derivative of `energy` at a position (..., 2, columns)."""
        if self.half_width is None:
            return self.location.slope(position)
        along_midpoint = self.location.slope(midpoint_of(position)[..., None, :])
        along_half_width = self.half_width.slope(half_width_of(position)[..., None, :])
        return both_roots(along_midpoint[..., 0, :], along_half_width[..., 0, :]) / 2

    def energy(self, position: NumpyOrJax) -> NumpyOrJax:
        return (self.slope(position) * (position - self.means)).sum((-2, -1)) / 2

    def information(self, index: int, other: NumpyOrJax) -> NumpyOrJax:
        """`own_precision` times the mean of root ``index``, given the ``other`` root's coefficients."""
        if self.half_width is None:
            return self.location.precision @ self.location.mean
        return self.own_precision @ self.means[index] - self.cross_precision @ (other - self.means[1 - index])
