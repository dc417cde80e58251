"""Static roots ``η = Xβ`` under a Gaussian prior, and the law of β given sites."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Float

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.sites import Sites
from rqr_jax.kernels.static.gram import StoredProducts, StreamedProducts, lay_out
from rqr_jax.kernels.static.prior import GaussianLaw, RootPrior

Coefficients = Float[Array, " columns"]
BothCoefficients = Float[Array, "2 columns"]


class LinearRoots(NamedTuple):
    """A design matrix laid out for speed, and the roots' prior. See `make_regression`."""

    columns: Float[Array, "columns rows"]
    layout: StoredProducts | StreamedProducts
    prior: RootPrior

    def values(self, coefficients: Float[Array, "*roots columns"]) -> Float[Array, "*roots rows"]:
        return coefficients @ self.columns

    def prior_energy(self, position: BothCoefficients) -> Scalar:
        return jnp.asarray(self.prior.energy(position))

    def conditional(
        self, sites: Sites, root: int, other: Coefficients
    ) -> tuple[Float[Array, "columns columns"], Coefficients]:
        """``L`` and ``Lᵀ·mean`` for a root's β, given the sites and the other root's. Its precision is ``LLᵀ``."""
        moments = self.layout.moments(sites)
        factor = jnp.linalg.cholesky(moments.gram + self.prior.own_precision, symmetrize_input=False)
        information = moments.information + self.prior.information(root, other)
        return factor, solve_triangular(factor, information, lower=True)

    def solve(self, sites: Sites, root: int, other: Coefficients, noise: Coefficients | float = 0.0) -> Coefficients:
        """The mean of that law, or a draw from it when ``noise`` is standard normal."""
        factor, half = self.conditional(sites, root, other)
        return solve_triangular(factor, half + noise, lower=True, trans="T")

    def checked_position(self, position: ArrayLike, y: PerRow) -> BothCoefficients:
        position = jnp.asarray(position, self.columns.dtype)
        columns, rows = self.columns.shape
        if y.shape != (rows,):
            raise ValueError(f"X has {rows} rows and y has shape {y.shape}; they must match.")
        if position.shape != (2, columns):
            raise ValueError(f"position must have shape (2, {columns}), one row per root; got {position.shape}.")
        return position


def _law(name: str, precision: ArrayLike, mean: ArrayLike, X: Array) -> GaussianLaw:
    columns = X.shape[1]
    precision = jnp.asarray(precision, X.dtype)
    if precision.ndim == 0:
        precision = precision * jnp.eye(columns, dtype=X.dtype)
    if precision.shape != (columns, columns):
        raise ValueError(f"{name} must be a number or {columns} × {columns}; got {precision.shape}.")
    return GaussianLaw(mean=jnp.broadcast_to(jnp.asarray(mean, X.dtype), (columns,)), precision=precision)


def make_regression(
    X: ArrayLike,
    prior_precision: ArrayLike,
    prior_mean: ArrayLike = 0.0,
    *,
    half_width: tuple[ArrayLike, ArrayLike] | None = None,
) -> LinearRoots:
    """Prepare ``X`` (rows, columns) once, outside any ``scan``.

    ``prior_precision`` is a matrix, or a number for that multiple of the identity. Each root has that prior. Given
    the ``half_width``'s own ``(precision, mean)``, the midpoint has it instead.
    """
    X = jnp.asarray(X) * 1.0
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns); got {X.shape}.")
    prior = RootPrior(
        location=_law("prior_precision", prior_precision, prior_mean, X),
        half_width=None if half_width is None else _law("The half-width's precision", *half_width, X),
    )
    return LinearRoots(columns=X.T, layout=lay_out(X), prior=prior)
