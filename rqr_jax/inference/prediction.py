"""Intervals for new responses, which allow for how little the roots are known."""

from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.core.loss import half_width_of, midpoint_of
from rqr_jax.population.anchors import normal_edge


class RootMoments(NamedTuple):
    """The posterior means of the midpoint and the half-width, and the midpoint's variance. Each is (..., rows)."""

    midpoint: Floats
    half_width: Floats
    variance: Floats

    @classmethod
    def of(cls, roots: Floats, power: int = 1) -> Self:
        """From draws (..., chain, draw, 2, rows). At ``power`` 2 the half-width is a root mean square."""
        midpoints = np.asarray(midpoint_of(roots))
        half_width = np.mean(np.abs(half_width_of(roots)) ** power, axis=(-3, -2)) ** (1 / power)
        return cls(midpoint=midpoints.mean((-3, -2)), half_width=half_width, variance=midpoints.var((-3, -2)))

    def predicted(self, coverage: float, widening: float = 1.0) -> Floats:
        """The ends (..., rows, 2) once the midpoint's uncertainty is added to the noise, as for a normal law."""
        edge, _ = normal_edge(coverage)
        half_width = widening * np.sqrt(self.half_width**2 + edge**2 * self.variance)
        return np.stack([self.midpoint - half_width, self.midpoint + half_width], axis=-1)
