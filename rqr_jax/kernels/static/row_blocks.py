"""A design in blocks of rows, and matrices over both roots' coefficients.

All of it takes NumPy or JAX arrays, with any leading axes for the members of a grid.
"""

from typing import NamedTuple

from jaxtyping import Float

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.target import Target
from rqr_jax.kernels.static.prior import RootPrior


class RowBlock(NamedTuple):
    columns: Float[NumpyOrJax, "columns block"]
    y: Float[NumpyOrJax, " block"]
    rate: Float[NumpyOrJax, "*members block"]
    tilt: Float[NumpyOrJax, "*members block"]


class RowBlocks(NamedTuple):
    """A design in blocks of rows, so that no temporary grows with the rows, and the roots' prior."""

    columns: Float[NumpyOrJax, "blocks columns block"]
    y: Float[NumpyOrJax, "blocks block"]
    prior: RootPrior

    def blocked(self, values: NumpyOrJax) -> NumpyOrJax:
        """(blocks, ..., block) from (..., rows)."""
        return values.__array_namespace__().moveaxis(values.reshape(*values.shape[:-1], *self.y.shape), -2, 0)

    def each(self, target: Target) -> RowBlock:
        """With a leading axis for the blocks, as `scan` takes them."""
        return RowBlock(columns=self.columns, y=self.y, rate=self.blocked(target.rate), tilt=self.blocked(target.tilt))


def unblocked(values: NumpyOrJax) -> NumpyOrJax:
    """The inverse of `RowBlocks.blocked`."""
    return values.__array_namespace__().moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)


def own_blocks(matrix: NumpyOrJax) -> NumpyOrJax:
    """Each root's diagonal block (..., 2, columns, columns) of a matrix over both roots' coefficients."""
    half = matrix.shape[-1] // 2
    return matrix.__array_namespace__().stack([matrix[..., :half, :half], matrix[..., half:, half:]], axis=-3)


def joined(own: NumpyOrJax, cross: NumpyOrJax) -> NumpyOrJax:
    """The symmetric matrix with these `own_blocks`, and ``cross`` between the roots."""
    concat = cross.__array_namespace__().concat
    return concat([concat([own[..., 0, :, :], cross], axis=-1), concat([cross, own[..., 1, :, :]], axis=-1)], axis=-2)


def prior_curvature(prior: RootPrior) -> NumpyOrJax:
    own = prior.own_precision
    return joined(own.__array_namespace__().stack([own, own], axis=-3), prior.cross_precision)


def root_variances(columns: NumpyOrJax, own_covariance: NumpyOrJax) -> NumpyOrJax:
    """The variance (..., 2, rows) of each root at each row."""
    return ((own_covariance @ columns) * columns).sum(-2)
