"""Frozen bases of smooth functions. Each gives columns whose coefficients have one plain ridge prior."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats, NumpyOrJax
from rqr_jax.storage.records import storable

DEFAULT_KNOTS = 20
MOST_KNOTS = 500
MOST_PROCESS_VARIABLES = 3
# The sines along each variable, by the number of variables.
_SINES = {1: 40, 2: 12, 3: 7}
# The sines' box is this many times the data's range, since they all vanish at its edges.
_BOX = 2.0
_SMOOTHNESS = 1.5


@storable("spline-basis")
class SplineBasis(NamedTuple):
    """The curved part of a cubic spline, scaled so that the coefficients' sum of squares is its integrated curvature.

    A natural spline goes on straight beyond its knots. A cyclic one has a last knot one ``period`` after its first.
    ``values`` (knots, columns) is each column at the knots.
    """

    knots: Floats
    values: Floats
    period: float | None

    @classmethod
    def fit(cls, x: Floats, knots: int, period: float | None = None) -> Self:
        """With knots at quantiles of the distinct values, and no more knots than there are of those."""
        distinct = np.unique(x if period is None else x % period)
        places = np.quantile(distinct, np.linspace(0, 1, min(knots, len(distinct))))
        cardinal = np.eye(len(places))
        if period is not None:
            # The last value can lie next to the first one's return, or far short of it.
            places = np.quantile(np.r_[distinct, distinct[0] + period], np.linspace(0, 1, len(places) + 1))
            cardinal = np.vstack([cardinal, cardinal[0]])
        if len(cardinal) < 3:
            return cls(knots=places, values=cardinal[:, :0], period=period)
        bends = cls(knots=places, values=cardinal, period=period)._spline()(_unit_range(places, places), nu=2)
        # The second derivative is linear between knots, so this is the exact integral of its square.
        widths = np.diff(_unit_range(places, places))[:, None]
        means = (bends[1:] + bends[:-1]) / 2
        factor = np.vstack([np.sqrt(widths) * means, np.sqrt(widths / 12) * np.diff(bends, axis=0)])
        _, sizes, directions = np.linalg.svd(factor, full_matrices=False)
        curved = len(sizes) - (2 if period is None else 1)
        basis = cls(knots=places, values=cardinal @ (directions[:curved].T / sizes[:curved])[:, ::-1], period=period)
        return basis._orthogonal_to_lines(x)

    def _orthogonal_to_lines(self, x: Floats) -> Self:
        """Over these values, where the mean square of a draw with standard normal coefficients is then 1."""
        lines = np.vander(_unit_range(x, self.knots), 2 if self.period is None else 1)
        columns = self.columns(x)
        slopes, *_ = np.linalg.lstsq(lines, columns)
        size = np.sqrt(np.sum((columns - lines @ slopes) ** 2) / len(x))
        at_knots = np.vander(_unit_range(self.knots, self.knots), len(slopes))
        return self._replace(values=(self.values - at_knots @ slopes) / size)

    def _spline(self) -> "scipy.interpolate.CubicSpline":
        ends = "natural" if self.period is None else "periodic"
        return scipy.interpolate.CubicSpline(_unit_range(self.knots, self.knots), self.values, bc_type=ends)

    def columns(self, x: Floats) -> Floats:
        """Shaped (rows, columns)."""
        if not self.values.shape[1]:
            return np.zeros((len(x), 0))
        spline = self._spline()
        places = _unit_range(x, self.knots)
        inside = places if self.period is not None else np.clip(places, 0, 1)
        columns = np.asarray(spline(inside))
        if len(beyond := np.flatnonzero(places != inside)):
            columns[beyond] += (places - inside)[beyond, None] * spline(inside[beyond], nu=1)
        return columns


def _unit_range(x: Floats, knots: Floats) -> Floats:
    return (x - knots[0]) / (knots[-1] - knots[0])


@storable("process-basis")
class ProcessBasis(NamedTuple):
    """The Hilbert-space basis of a Matérn-3/2 Gaussian process (Solin and Särkkä, 2020): sines in a box.

    Each variable is measured in its own ``span``, from the box's ``corner``. ``orders`` is (columns, variables).
    """

    corner: Floats
    span: Floats
    orders: Floats

    @classmethod
    def fit(cls, X: Floats, sines: int | None = None) -> Self:
        """``X`` is (rows, variables), and ``sines`` counts along each variable."""
        span = np.ptp(X, axis=0)
        orders = product(range(1, 1 + (sines or _SINES[X.shape[1]])), repeat=X.shape[1])
        return cls(corner=X.min(0) - (_BOX - 1) / 2 * span, span=span, orders=np.array(list(orders), float))

    def sines(self, X: Floats) -> Floats:
        """Shaped (rows, columns). Halfway from the data to the box's edge, the process stops changing."""
        margin = (_BOX - 1) / 4
        places = np.clip((X - self.corner) / self.span, margin, _BOX - margin) / _BOX
        columns = np.ones((len(X), len(self.orders)))
        for place, orders in zip(places.T, self.orders.T, strict=True):
            columns *= np.sqrt(2) * np.sin(np.pi * place[:, None] * orders)
        return columns

    def deviations(self, length: NumpyOrJax) -> NumpyOrJax:
        """Of each sine's coefficient, for a process of variance 1. ``length`` is in spans: one, or one per variable."""
        squares = ((np.pi / _BOX * length * self.orders) ** 2).sum(1)
        spectrum = (2 * _SMOOTHNESS + squares) ** -(_SMOOTHNESS + self.orders.shape[1] / 2)
        return (spectrum / spectrum.sum()) ** 0.5
