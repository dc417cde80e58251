"""The pilot interval, from which every static method starts."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import FitWarning, as_finite, as_response, check_coverage
from rqr_jax.inference.pilot.least_squares import LeastSquares
from rqr_jax.inference.pilot.noise import Noise

MOST_COLUMNS = 5_000
FEWEST_ROWS = 3


def observed_rows(y: Floats, rate: Floats | None) -> Mask:
    """Where there is a response that counts."""
    observed = ~np.isnan(y) & (rate is None or rate > 0)
    if observed.sum() < FEWEST_ROWS:
        raise ValueError(f"At least {FEWEST_ROWS} rows with a response are needed; got {observed.sum()}.")
    return observed


def as_design(X: ArrayLike) -> Floats:
    shape = getattr(X, "shape", None)
    if shape is not None and len(shape) == 2 and shape[1] > MOST_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}.")
    design = as_finite("X", X)
    if design.ndim != 2 or design.shape[1] == 0:
        raise ValueError(
            f"X must have shape (rows, columns); got {design.shape}. For one covariate x with an "
            "intercept, pass np.column_stack([np.ones(len(x)), x])."
        )
    return as_design(design) if shape is None else design


class Pilot:
    """A least-squares line with the mean-preserving window of its residuals around it.

    Attributes:
        coefficients: (2, columns), the lower root and then the upper.
        rate: the learning rate that suits the data, in units of ``1/y²``.
        admissible_tilts: ``(least, greatest)``, in the units of ``y``.
        prior_mean, prior_covariance: a weak prior for each root's coefficients, which ``prior="independent"`` uses.
    """

    def __init__(
        self, X: Floats, y: Floats, coverage: float, weights: Floats | None = None, sparse: bool = False
    ) -> None:
        observed = observed_rows(y, weights)
        if not observed.all():
            y = y[observed]
            weights = None if weights is None else weights[observed]
        self.design = LeastSquares(X, weights, observed)
        self.mean_fit = self.design.fit_sparse(y) if sparse else self.design.fit(y)
        fitted = self.design.values(self.mean_fit.coefficients)
        self.noise = Noise(y, fitted, self.mean_fit.parameters, coverage, weights)
        self.rate = self.noise.rate()
        self.admissible_tilts = self.noise.admissible_tilts
        self.coefficients = self.standardized_start(0.0) @ self.design.to_raw.T

    def warn_if_no_constant(self, stacklevel: int) -> None:
        if self.design.level is None:
            warnings.warn(
                "X spans no constant, so the roots cannot shift freely and the interval may miss its "
                "coverage. Add a column of ones for an intercept.",
                FitWarning,
                stacklevel=stacklevel + 1,
            )

    def tilt(self, placement: str) -> float:
        """The residuals' "shortest" or "equal-tailed" tilt, kept safely inside the admissible range."""
        return self.noise.tilt(placement)

    def standardized_start(self, tilt: float | Floats) -> Floats:
        return self.mean_fit.coefficients + self.noise.ends(tilt)[..., None] * self.design.constant()

    @property
    def standardized_prior_covariance(self) -> Floats:
        """Ten residual deviations for each standardized column, and ten standard errors where that is wider."""
        return (10 * self.noise.sd) ** 2 * (np.eye(len(self.design.gram)) + self.mean_fit.covariance)

    @property
    def prior_mean(self) -> Floats:
        return self.design.to_raw @ self.mean_fit.coefficients

    @property
    def prior_covariance(self) -> Floats:
        return self.design.raw_covariance(self.standardized_prior_covariance)

    def __repr__(self) -> str:
        least, greatest = self.admissible_tilts
        return f"Pilot(rate={self.rate:.4g}, admissible_tilts=({least:.4g}, {greatest:.4g}))"


def pilot(X: ArrayLike, y: ArrayLike, coverage: float = 0.9) -> Pilot:
    """A start, a rate and the admissible tilts for roots that are linear in ``X`` (rows, columns).

    No intercept is added. NaN responses are skipped.

    >>> rng = np.random.default_rng(0)
    >>> X = np.column_stack([np.ones(5000), rng.normal(size=5000)])
    >>> pilot(X, X @ [10, 2] + rng.normal(size=5000)).coefficients.round()
    array([[ 8.,  2.],
           [12.,  2.]])
    """
    design = as_design(X)
    fitted = Pilot(design, as_response(y, len(design)), check_coverage(coverage))
    fitted.warn_if_no_constant(stacklevel=2)
    return fitted
