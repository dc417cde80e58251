"""Priors on the roots' coefficients: one that each root has by itself, or one on their midpoint and half-width."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_finite, as_positive, check_positive_number, one_or_each
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.kernels import Shrinkage
from rqr_jax.kernels.static.prior import GaussianLaw, RootPrior
from rqr_jax.runtime.kernel_arrays import rounded


def _checked_factor(covariance: Floats) -> Floats:
    if covariance.ndim != 2 or covariance.shape[0] != covariance.shape[1]:
        raise ValueError(f"covariance must be a square matrix; got shape {covariance.shape}.")
    scale = np.sqrt(np.abs(np.diag(covariance)))
    if (np.abs(covariance - covariance.T) > 1e-8 * np.outer(scale, scale)).any():
        raise ValueError("covariance must be symmetric.")
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise ValueError("covariance must be positive definite.") from None


@dataclass(frozen=True)
class Ridge:
    """``β ~ N(0, sd²)`` on every column, the intercept included. ``sd`` is a number or one per column.

    >>> Ridge(sd=5.0)
    Ridge(sd=5.0)
    """

    sd: ArrayLike

    def __post_init__(self) -> None:
        as_positive("sd", self.sd)

    def mean_and_factor(self, columns: int) -> tuple[Floats, Floats]:
        return np.zeros(columns), np.diag(one_or_each("sd", as_positive("sd", self.sd), columns, "column"))


@dataclass(frozen=True)
class Gaussian:
    """``β ~ N(mean, covariance)``, with a mean that is a number or (columns,).

    >>> prior = Gaussian([10.0, 0.0], np.diag([100.0, 1.0]))
    """

    mean: ArrayLike
    covariance: ArrayLike

    def __post_init__(self) -> None:
        self.mean_and_factor(len(_checked_factor(as_finite("covariance", self.covariance))))

    def mean_and_factor(self, columns: int) -> tuple[Floats, Floats]:
        factor = _checked_factor(as_finite("covariance", self.covariance))
        if len(factor) != columns:
            raise ValueError(f"X has {columns} columns, and the prior's covariance is {factor.shape}.")
        return one_or_each("mean", as_finite("mean", self.mean), columns, "column"), factor


@dataclass(frozen=True)
class JointPrior:
    """The roots are ``X(m ∓ h)``, with independent priors on the ``midpoint`` m and the ``half_width`` h.

    Each is a `Ridge` or a `Gaussian`. A half-width that is held well above zero keeps the roots from crossing.

    >>> prior = JointPrior(midpoint=Ridge(10.0), half_width=Gaussian([1.6, 0.0], 0.1 * np.eye(2)))
    """

    midpoint: Ridge | Gaussian
    half_width: Ridge | Gaussian

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Ridge | Gaussian):
                raise ValueError(f"{name} must be rqr.Ridge or rqr.Gaussian; got {value!r}.")


@dataclass(frozen=True)
class Horseshoe:
    """The regularized horseshoe on every standardized column; the intercept keeps a weak Gaussian prior.

    ``βⱼ ~ N(0, τ²λⱼ²)`` times a slab ``N(0 | βⱼ, ζ²)``, with ``λⱼ ~ C⁺(0, 1)`` and ``τ ~ C⁺(0, τ₀)``.

    Args:
        expected_signals: how many columns should matter, which sets ``τ₀``. By default a tenth, and at most 5.
        slab_sd: ζ, in the units of ``y``. By default twice the deviation of ``y``.
        slab_df: learn ``ζ² ~ InverseGamma(df/2, df·slab_sd²/2)``. That allows no tilt, and with many idle
            columns it shrinks the signals too.
        global_scale: ``τ₀`` itself, in the units of ``y``.

    >>> prior = Horseshoe(expected_signals=5, slab_sd=4.0)
    """

    expected_signals: float | None = None
    slab_sd: float | None = None
    slab_df: float | None = None
    global_scale: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                check_positive_number(name, value)

    def check_proper(self, is_tilted: bool, method: str) -> None:
        if is_tilted and self.slab_df is not None:
            raise ValueError("A tilt with a learned slab has no proper target. Leave out slab_df to fix the slab.")
        if method not in ("auto", "gibbs"):
            raise ValueError(f"The horseshoe needs method='gibbs'; got {method!r}. For NUTS, see rqr.zoo.horseshoe.")

    def shrinkage(self, pilot: Pilot, y: Floats) -> Shrinkage:
        """This prior for the kernel, in residual deviations."""
        shrunk = np.arange(len(pilot.design.gram)) != pilot.design.level
        count = int(shrunk.sum())
        unit = pilot.noise.sd
        signals = self.expected_signals or min(count / 10, 5)
        if not signals < count:
            raise ValueError(f"expected_signals must be below the {count} column(s) to shrink; got {signals:g}.")
        if self.global_scale is None:
            global_scale = signals / (count - signals) / pilot.noise.rows**0.5
        else:
            global_scale = self.global_scale / unit
        slab_sd = (self.slab_sd or 2 * max(float(np.nanstd(y)), unit)) / unit

        def prepared(value: ArrayLike) -> PyTree:
            return rounded(np.array(value, float), "float64")

        return Shrinkage(
            shrunk=prepared(shrunk),
            global_scale=prepared(global_scale),
            slab_sd=prepared(slab_sd),
            slab_df=None if self.slab_df is None else prepared(self.slab_df),
        )


Prior = Ridge | Gaussian | JointPrior | Horseshoe


class FactoredLaw(NamedTuple):
    """``exp(−|factor·(b − mean)|²/2)``. A factor survives collinear columns, where a covariance would not."""

    mean: Floats
    factor: Floats

    def of(self, origin: Floats, basis: Floats) -> GaussianLaw:
        """The law of ``z``, where ``b = origin + basis @ z``."""
        factor = self.factor @ basis
        return GaussianLaw(mean=np.linalg.solve(basis, self.mean - origin), precision=factor.T @ factor)


class StandardizedPrior(NamedTuple):
    """A `RootPrior` on the coefficients of a `StandardizedDesign`."""

    location: FactoredLaw
    half_width: FactoredLaw | None = None

    def of(self, origin: Floats, basis: Floats) -> RootPrior:
        half_width = None if self.half_width is None else self.half_width.of(0 * origin, basis)
        return RootPrior(location=self.location.of(origin, basis), half_width=half_width)


def check_prior(prior: object) -> None:
    if not (prior is None or isinstance(prior, Prior) or (isinstance(prior, str) and prior == "independent")):
        raise ValueError(
            "prior must be None, 'independent', rqr.JointPrior, rqr.Ridge, rqr.Gaussian or rqr.Horseshoe; "
            f"got {prior!r}."
        )


def standardized_prior(prior: Ridge | Gaussian | JointPrior | str, pilot: Pilot) -> StandardizedPrior:
    to_raw = pilot.design.to_raw

    def factored(law: Ridge | Gaussian) -> FactoredLaw:
        mean, root = law.mean_and_factor(len(to_raw))
        return FactoredLaw(mean=np.linalg.solve(to_raw, mean), factor=np.linalg.solve(root, to_raw))

    if isinstance(prior, str):
        factor = np.linalg.inv(np.linalg.cholesky(pilot.standardized_prior_covariance))
        return StandardizedPrior(location=FactoredLaw(mean=pilot.mean_fit.coefficients, factor=factor))
    if isinstance(prior, JointPrior):
        return StandardizedPrior(location=factored(prior.midpoint), half_width=factored(prior.half_width))
    return StandardizedPrior(location=factored(prior))
