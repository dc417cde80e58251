"""Choose among the candidates, and along each one's tilts, on rows that they did not see."""

from typing import NamedTuple, Self

import numpy as np

from rqr_jax.calibration.conformal import Intervals
from rqr_jax.calibration.metrics import interval_score
from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.inference.pilot.noise import near_minimum
from rqr_jax.tabular.readout.candidates import Candidate
from rqr_jax.tabular.readout.problem import LabelledRows
from rqr_jax.tabular.support import Support

# How far, as a share of the grid's range, held-out rows are expected to move the residuals' own tilt.
_ANCHOR_SPREAD = 0.25
# A later candidate must be better than an earlier one by this share over the square root of the rows.
_MARGIN = 0.5


class Selection(NamedTuple):
    """Which ``candidate`` won, at which standardized ``tilt``, and the ``stretch`` that gives it the coverage."""

    candidate: int
    tilt: float
    stretch: float


class Validation(NamedTuple):
    """Held-out rows, on which intervals are compared once each is stretched to the coverage.

    ``anchor`` is the tilt that the residuals' own law gives for this ``placement``. Widths count only within the
    ``support``.
    """

    rows: LabelledRows
    coverage: float
    placement: str
    anchor: float
    support: Support

    def take(self, rows: RowSelection) -> Self:
        return self._replace(rows=self.rows.take(rows))

    def _ranked(self, scores: Floats) -> float:
        """The mean of the scores within two standard errors of the coverage's rank."""
        weights = self.rows.weights
        order = np.argsort(scores)
        ranks = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
        distance = (ranks - self.coverage) ** 2 * len(scores) / (self.coverage * (1 - self.coverage))
        return max(float(scores[order][distance <= distance.min() + 4].mean()), 1e-3)

    def _ends(self, intervals: Intervals, stretch: float) -> Floats:
        responses = self.rows.features.responses
        lower, upper = responses(intervals.midpoint + stretch * np.outer([-1, 1], intervals.half_width))
        return self.support.trim(lower, upper, centre=responses(intervals.midpoint))

    def _stretch(self, intervals: Intervals) -> float:
        scores = np.abs(intervals.scores(self.rows.residuals))
        stretch = self._ranked(scores)
        if not self.support.atoms:
            return stretch
        # An atom that the intervals take in anyway needs no stretch.
        lower, upper = self._ends(intervals, stretch)
        y = self.rows.y
        return self._ranked(np.where(np.isin(y, self.support.atoms) & (lower <= y) & (y <= upper), 0, scores))

    def _stretched_ends(self, intervals: Intervals) -> Floats:
        return self._ends(intervals, self._stretch(intervals))

    def _cost(self, intervals: Intervals) -> float:
        lower, upper = self._stretched_ends(intervals)
        if self.placement == "shortest":
            return float(np.average(upper - lower, weights=self.rows.weights))
        return interval_score(self.rows.y, lower, upper, self.coverage)

    def _best_tilt(self, candidate: Candidate) -> float:
        """The tilt of least width, or of equal misses.

        Both curves are noisy, so this averages the tilts that the rows cannot tell apart, and favours the anchor.
        """
        tilts = candidate.tilts
        if tilts[0] == tilts[-1]:
            return float(tilts[0])
        y = self.rows.y
        fine = np.linspace(tilts[0], tilts[-1], 201)
        if self.placement == "shortest":
            widths = [self._cost(intervals) for intervals in candidate.each_tilt()]
            support = near_minimum(np.interp(fine, tilts, widths), len(y))
        else:
            sides = [np.sign(y - np.clip(y, *self._stretched_ends(intervals))) for intervals in candidate.each_tilt()]
            imbalance = np.interp(fine, tilts, np.average(sides, axis=1, weights=self.rows.weights))
            surprise = imbalance**2 * len(y) / (1 - self.coverage)
            support = np.exp((surprise.min() - surprise) / 2)
        prior = np.exp(-0.5 * ((fine - self.anchor) / (_ANCHOR_SPREAD * np.ptp(tilts))) ** 2)
        return float(np.average(fine, weights=support * prior))

    def select(self, candidates: list[Candidate]) -> Selection:
        """The candidates come simplest first. Only the first may win with roots that cross."""
        margin = 1 - _MARGIN / len(self.rows.y) ** 0.5
        best = 0
        best_tilt = self.anchor
        least_cost = np.inf
        for index, candidate in enumerate(candidates):
            tilt = self._best_tilt(candidate)
            cost = self._cost(candidate.at(tilt))
            if cost < margin * least_cost and not (index and candidate.crossed):
                best = index
                best_tilt = tilt
                least_cost = cost
        return Selection(candidate=best, tilt=best_tilt, stretch=self._stretch(candidates[best].at(best_tilt)))
