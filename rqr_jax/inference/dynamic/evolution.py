"""The ways to set the evolution covariance ``W``. Each defines a different posterior."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_covariance, as_finite, as_positive
from rqr_jax.storage.records import storable


def _check_factors(factors: ArrayLike) -> None:
    values = as_positive("factors", factors)
    if (values > 1).any():
        raise ValueError(f"A discount factor lies above 0 and at most at 1, such as 0.98; got {values.max():g}.")


def by_time(name: str, value: ArrayLike, states: int, rows: int) -> Floats:
    """A covariance with a leading time axis, of length 1 if it is constant."""
    return as_covariance(name, value, states, rows).reshape(-1, states, states)


@storable("shared-midpoint")
@dataclass(frozen=True)
class SharedMidpoint:
    """The default: the roots are ``m ∓ h``, where only the midpoint ``m`` has the model's components.

    ``W`` is the midpoint's, in any form that `FixedEvolution` takes. By default it is the most likely one under
    Gaussian noise. The half-width ``h`` is a random walk, whose steps have a deviation of ``width_drift`` times its
    first size.

    >>> evolution = SharedMidpoint(width_drift=0.0)
    """

    W: ArrayLike | None = None
    width_drift: float = 0.01

    def __post_init__(self) -> None:
        drift = as_finite("width_drift", self.width_drift)
        if drift.ndim or drift < 0:
            raise ValueError(f"width_drift must be one number, and not negative; got {self.width_drift!r}.")


@storable("fixed-evolution")
@dataclass(frozen=True)
class FixedEvolution:
    """``W`` as given: a variance, one per state, a matrix, or (rows, states, states). It may be singular.

    >>> evolution = FixedEvolution([0.01, 0.0])
    """

    W: ArrayLike


@storable("discount")
@dataclass(frozen=True)
class Discount:
    """A frozen template: ``Wₜ`` is each diagonal block of ``GCGᵀ`` times ``(1 − γ)/γ``.

    ``C`` follows an ordinary Kalman filter with observation variance ``reference_variance`` (a number or one per
    row), updated at every row. ``factors`` γ are a number or one per component.
    Whatever is left out is chosen from the data.

    >>> evolution = Discount([0.95, 0.99], reference_variance=0.5)
    """

    factors: ArrayLike | None = None
    reference_variance: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.factors is not None:
            _check_factors(self.factors)
        if self.reference_variance is not None:
            as_positive("reference_variance", self.reference_variance)


@storable("learned-scales")
@dataclass(frozen=True)
class LearnedScales:
    """``Wₜ = blockdiag(qⱼ·Qⱼₜ)``, where ``qⱼ ~ InverseGamma(shape, rate)`` is shared by both roots. No tilt.

    ``shape`` and ``rate`` are numbers or one per component, and ``rate`` is in units of ``y²``. ``templates`` is
    the block-diagonal ``Q``, in any form that `FixedEvolution` takes. By default it is the identity, except
    that an autoregression's lags get no noise. With no ``rate``, both it and the default templates come from the
    ``W`` that `Discount` would choose, so that they follow the units of ``y`` and of each covariate.

    >>> evolution = LearnedScales(shape=3, rate=[0.05, 0.005])
    """

    shape: ArrayLike = 2.0
    rate: ArrayLike | None = None
    templates: ArrayLike | None = None

    def __post_init__(self) -> None:
        as_positive("shape", self.shape)
        if self.rate is not None:
            as_positive("rate", self.rate)


@storable("adaptive-discount")
@dataclass(frozen=True)
class AdaptiveDiscount:
    """``Wₜ`` recomputed inside each conditional filter. A working recursion with no exact target, and no tilt.

    >>> evolution = AdaptiveDiscount(0.98)
    """

    factors: ArrayLike

    def __post_init__(self) -> None:
        _check_factors(self.factors)


# The paper's four modes, in which each root has a path of its own.
Independent = FixedEvolution | Discount | LearnedScales | AdaptiveDiscount
Evolution = SharedMidpoint | Independent


def copied(evolution: Evolution) -> Evolution:
    """With an array of its own in each field, which can be stored."""
    fields = {
        name: None if value is None else np.array(as_finite(name, value)) for name, value in vars(evolution).items()
    }
    return replace(evolution, **fields)  # type: ignore[arg-type]


def centres_covariates(evolution: Evolution) -> bool:
    """A ``W`` that the user wrote for independent roots is for the states as the user wrote them."""
    if isinstance(evolution, LearnedScales):
        return evolution.rate is None and evolution.templates is None
    return not isinstance(evolution, FixedEvolution)
