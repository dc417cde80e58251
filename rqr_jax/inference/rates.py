"""What the user asks of the learning rate: a value, the pilot's, a grid, or that it be learned."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_finite, as_positive, check_positive_number, one_or_each
from rqr_jax.core.target import GammaLaw
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.storage.records import storable


@storable("learned-rate")
@dataclass(frozen=True)
class LearnedRate:
    """``ω = κ/loss_scale`` with ``κ ~ Gamma(shape, rate)``; the target gains ``κⁿ``. It allows no tilt.

    ``loss_scale`` is in units of ``y²``, and is the pilot's residual variance by default. The learned rate calibrates
    nothing: under normal noise its credible bands are about 2.3 times too narrow.

    >>> rate = LearnedRate(shape=2.0, rate=1.0, loss_scale=4.0)
    """

    shape: float = 1.0
    rate: float = 1.0
    loss_scale: float | None = None

    def __post_init__(self) -> None:
        check_positive_number("shape", self.shape)
        check_positive_number("rate", self.rate)
        if self.loss_scale is not None:
            check_positive_number("loss_scale", self.loss_scale)


@storable("rate-request")
class RateRequest(NamedTuple):
    """``given`` is a number or one value per row. With nothing set, the rate is the pilot's."""

    given: Floats | None = None
    grid: Floats | None = None
    learned: LearnedRate | None = None

    @property
    def is_auto(self) -> bool:
        return all(field is None for field in self)

    def resolved(self, noise: Noise, pilot_rate: Floats | float) -> tuple[Floats, GammaLaw | None]:
        """The rate, and the gamma prior of a learned factor on it, scaled so that the factor ends up near 1."""
        if self.learned is None:
            return np.asarray(pilot_rate) if self.given is None else self.given, None
        shape = self.learned.shape
        scale = self.learned.loss_scale or noise.sd**2
        likely = (shape + noise.rows) / (self.learned.rate + noise.rows * noise.mean_loss() / scale)
        prior = GammaLaw(shape=np.asarray(shape, float), rate=np.asarray(self.learned.rate * likely))
        return np.asarray(likely / scale), prior


def rate_request(
    rate: ArrayLike | LearnedRate, rates: ArrayLike | None, rows: int, is_tilted: bool, method: str
) -> RateRequest:
    is_auto = isinstance(rate, str) and rate == "auto"
    if rates is not None:
        grid = as_positive("rates", rates)
        if not is_auto or grid.ndim != 1 or not len(grid):
            raise ValueError(f"rates must be a list of numbers, in place of rate; got shape {grid.shape}.")
        return RateRequest(given=np.asarray(np.exp(np.log(grid).mean())), grid=grid)
    if is_auto:
        return RateRequest()
    if isinstance(rate, LearnedRate):
        if is_tilted:
            raise ValueError(
                "A learned rate with a tilt has no known normalizer. Learn it at tilt 0, then freeze it with "
                "rate=float(post.rate.median()); or try a grid with rates=[...]."
            )
        if method not in ("auto", "gibbs", "hmc"):
            raise ValueError(f"method={method!r} needs a fixed rate. Use method='auto' to learn one.")
        numbers = {name: None if value is None else float(value) for name, value in vars(rate).items()}
        return RateRequest(learned=replace(rate, **numbers))  # type: ignore[arg-type]
    if isinstance(rate, str):
        raise ValueError(f"rate must be 'auto', a positive number, one value per row or rqr.LearnedRate; got {rate!r}.")
    values = as_finite("rate", rate)
    if one_or_each("rate", values, rows).min(initial=0) < 0 or values.max(initial=0) == 0:
        raise ValueError(f"rate must be positive (0 leaves out one row); got {values.min(initial=0):g}.")
    return RateRequest(given=values)
