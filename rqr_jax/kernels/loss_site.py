"""The NumPyro site that `rqr.factor` makes. It carries the loss's terms, so that a handler can read or replace them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Unit

from rqr_jax.core.loss import loss

NO_RATE = (
    "rqr.factor has no rate, and only rqr.sample_model can choose one. For this sampler, pass "
    "rate=rqr.pilot(X, y).rate, or the post.rate of a fit by rqr.sample_model."
)


class LossTerms(NamedTuple):
    """The arguments of `rqr.factor`. All but the coverage have the shape of ``y``."""

    y: Array
    root1: Array
    root2: Array
    coverage: Array
    tilt: Array
    rate: Array | None

    def log_density(self) -> Array:
        rate = jnp.nan if self.rate is None else self.rate
        return -rate * loss(self.y, self.root1, self.root2, self.coverage, self.tilt)

    def in_units(self, centre: ArrayLike, unit: float) -> "LossTerms":
        """For terms that are less a ``centre`` and in multiples of a ``unit``, the same in the response's own."""
        centre = jnp.asarray(centre)
        return self._replace(
            y=centre + unit * self.y,
            root1=centre + unit * self.root1,
            root2=centre + unit * self.root2,
            tilt=unit * self.tilt,
            rate=None if self.rate is None else self.rate / unit**2,
        )


class Loss(Unit):
    pytree_data_fields = ("terms",)

    def __init__(self, log_factor: ArrayLike, terms: LossTerms) -> None:
        self.terms = terms
        super().__init__(log_factor)

    def log_prob(self, value: ArrayLike, intermediates: list | None = None) -> ArrayLike:
        if self.terms.rate is None:
            raise ValueError(NO_RATE)
        return super().log_prob(value, intermediates)
