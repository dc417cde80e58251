"""What a fit's residuals say about the interval: its ends, its rate and its tilts."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import PLACEMENTS, check_choice
from rqr_jax.core.loss import loss_slopes, smoothed_loss
from rqr_jax.inference import runaway
from rqr_jax.population import admissible_tilts, recovery_tilt, width_profile
from rqr_jax.population.anchors import normal_edge
from rqr_jax.population.sample import Sample

# Matching the rate needs this many rows outside the interval, and this many rows for each parameter.
_ROWS_TO_MATCH = 10
_MOST_RESIDUALS = 2**20
_WINSORIZING_MARGIN = 0.15
# With this many residuals, their own window counts as much as a normal law's.
_ROWS_TO_TRUST = 30
# A scale within this multiple of its floor is too large if its rows have under this share of the others' mean square.
_FLOOR_REACH = 5.0
_QUIET_SHARE = 0.1
# As a share of the half-width.
_BANDWIDTH = 0.25
# An end's density is kept within this factor of a normal law's.
_MOST_DENSITY_RATIO = 3.0


def normal_rate(coverage: float) -> float:
    """The matched rate for standard normal noise: 0.56 at coverage 0.9."""
    edge, density = normal_edge(coverage)
    curvature = 2 * edge * density
    miss = 1 - coverage
    outside = miss * edge**2 + miss + curvature
    return curvature / (miss**2 * (edge**2 + 1 - outside) + coverage**2 * outside)


def residual_unit(sd: float, y: Floats) -> float:
    """A residual deviation to measure in. An exact fit still needs one, and round-off sets its size."""
    return float(max(sd, 1e-9 * y.std(), 1e-14 * (np.abs(y).max() or 1.0)))


def winsorizing_bounds(residuals: Floats, coverage: float) -> Floats:
    """A little beyond the residuals that an interval of this coverage is likely to end at.

    The loss is quadratic in a response, so residuals that are not clipped there push an interval wider than it need be.
    """
    ends = np.quantile(residuals, [(1 - coverage) / 5, 1 - (1 - coverage) / 5])
    return ends + _WINSORIZING_MARGIN * np.ptp(ends) * np.array([-1, 1])


def near_minimum(widths: Floats, rows: int) -> Floats:
    """Weights for the entries of a width curve that cannot be told from its minimum with so many rows."""
    noise = 0.3 * max(widths.min(), 1e-12 * widths.max(), 1e-300) / np.sqrt(rows)
    return np.exp(-np.minimum((widths - widths.min()) / noise, 700))


class Window(NamedTuple):
    midpoint: float
    half_width: float


class Noise:
    """The residuals of a fit with about ``parameters`` degrees of freedom, over any ``scale``, taken as one law."""

    def __init__(
        self,
        y: Floats,
        fitted: Floats,
        parameters: float,
        coverage: float,
        weights: Floats | None = None,
        scale: Floats | float = 1.0,
    ) -> None:
        self.rows = len(y)
        self.parameters = parameters
        self.coverage = coverage
        residuals = (y - fitted) / scale
        if len(y) > _MOST_RESIDUALS:
            some = np.random.default_rng(0).choice(len(y), _MOST_RESIDUALS, replace=False)
            y = y[some]
            residuals = residuals[some]
            weights = None if weights is None else weights[some]
        self.law = Sample(residuals / np.sqrt(1 - parameters / self.rows), weights)
        self.sd = residual_unit(self.law.variance**0.5, y)
        self.admissible_tilts = admissible_tilts(self.law, coverage)

    def usable_tilts(self) -> runaway.TiltRange:
        return runaway.usable(self.admissible_tilts, self.rows, self.parameters)

    def tilt(self, placement: str) -> float:
        if check_choice("tilt", placement, PLACEMENTS) == "equal-tailed":
            tilt = recovery_tilt(self.law, self.coverage, placement)
        else:
            profile = width_profile(self.law, self.coverage, points=201)
            tilt = float(np.average(profile.tilt, weights=near_minimum(profile.width, self.rows)))
        return float(np.clip(tilt, *self.usable_tilts()))

    def ends(self, tilt: float | Floats = 0.0) -> Floats:
        """Offsets (..., 2) of the window at each tilt, always strictly ordered."""
        start = self.law.start(self.coverage, np.clip(tilt, *self.usable_tilts()))
        lower, upper = self.law.window(self.coverage, start)
        padding = np.maximum(0.1 * self.sd - (upper - lower), 0) / 2
        return np.stack([lower - padding, upper + padding], axis=-1)

    def typical_window(self) -> Window:
        """The equal-tailed window, shrunk towards a normal law's when there are few residuals."""
        lower, upper = self.ends(self.tilt("equal-tailed"))
        edge, _ = normal_edge(self.coverage)
        trust = self.rows / (self.rows + _ROWS_TO_TRUST)
        half_width = trust * (upper - lower) / 2 + (1 - trust) * edge * self.sd
        return Window(midpoint=trust * (lower + upper) / 2, half_width=half_width)

    def curvatures(self, ends: Floats) -> Floats:
        """The loss's mean second derivative by each of these ``ends``: the width times the density there."""
        edge, density = normal_edge(self.coverage)
        normal = 2 * edge * density
        distances = (self.law.values - ends[:, None]) / (_BANDWIDTH * np.ptp(ends) / 2)
        found = np.exp(-np.minimum(distances**2, 100) / 2) @ self.law.weights * 2 / (_BANDWIDTH * np.sqrt(2 * np.pi))
        return np.clip(found, normal / _MOST_DENSITY_RATIO, normal * _MOST_DENSITY_RATIO)

    def mean_loss(self) -> float:
        gaps = self.law.values - self.ends()[:, None]
        return float(self.law.weights @ smoothed_loss(gaps, np.abs(gaps), self.coverage))

    def rate(self, *, matched: bool = True) -> float:
        """``2/tr(H⁻¹J)`` at zero tilt, which gives the posterior the estimate's sampling variance."""
        c = self.coverage
        law = self.law
        normal = normal_rate(c) / self.sd**2
        if not matched or self.rows < _ROWS_TO_MATCH * max(1 / (1 - c), self.parameters):
            return normal
        lower, upper = ends = self.ends()
        is_inside = (lower <= law.values) & (law.values <= upper)
        slopes = loss_slopes(law.values - ends[:, None], is_inside, c)
        tails = law.start(c, 0.0) + np.array([0, c])
        bandwidth = 0.5 * (1 - c) * (self.rows * (1 - c) / _ROWS_TO_MATCH) ** -0.2 / 1.2
        below = np.maximum(tails - bandwidth, 0)
        above = np.minimum(tails + bandwidth, 1)
        inverse_density = (law.quantile(above) - law.quantile(below)) / (above - below)
        trace = (slopes**2 @ law.weights) @ inverse_density / (upper - lower)
        # Ties make the density infinite, and one wild value makes the score's variance so.
        return float(2 / np.clip(trace, 0.5 / normal, 100 / normal))


def scaled_noise(y: Floats, fitted: Floats, scale: Floats, floor: float, parameters: float, coverage: float) -> Noise:
    """The law of the residuals over a ``scale`` that was kept above about ``floor``.

    Rows that are far quieter than that floor are left out. They would shrink the window of every other row.
    """
    squares = ((y - fitted) / scale) ** 2
    is_noisy = scale > _FLOOR_REACH * floor
    if (
        is_noisy.all()
        or is_noisy.sum() < _ROWS_TO_MATCH
        or squares[~is_noisy].mean() >= _QUIET_SHARE * squares[is_noisy].mean()
    ):
        return Noise(y, fitted, parameters, coverage, scale=scale)
    return Noise(y[is_noisy], fitted[is_noisy], parameters * is_noisy.mean(), coverage, scale=scale[is_noisy])
