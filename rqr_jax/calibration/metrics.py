"""How good a set of intervals is, on responses that they did not see. Rows with no response are skipped."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.loss import smoothed_loss


def interval_scores(y: Floats, lower: Floats, upper: Floats, coverage: float) -> Floats:
    """Each width, plus ``2/(1 − c)`` times the distance of a miss. Lower is better."""
    return upper - lower + 2 / (1 - coverage) * np.abs(y - np.clip(y, lower, upper))


def rqr_losses(y: Floats, ends: Floats, coverage: float) -> Floats:
    """Each row's loss at zero tilt, for ``ends`` (..., 2, rows)."""
    return np.asarray(smoothed_loss(y - ends, np.abs(y - ends), coverage))


def _observed(y: Floats) -> Mask:
    if np.isnan(y).all():
        raise ValueError("y has no observed response to judge the intervals by.")
    return ~np.isnan(y)


def interval_score(y: Floats, lower: Floats, upper: Floats, coverage: float, weights: Floats | None = None) -> float:
    seen = _observed(y)
    scores = interval_scores(y, lower, upper, coverage)[seen]
    return float(np.average(scores, weights=None if weights is None else weights[seen]))


@dataclass(frozen=True)
class Measures:
    """``coverage_range`` is the exact binomial 95% range, and ``verdict`` says where the target lies against it.

    ``crossed`` counts the rows whose ends came in the wrong order, before they were sorted.
    """

    rows: int
    coverage: float
    coverage_error: float
    coverage_range: tuple[float, float]
    verdict: str
    below: int
    above: int
    crossed: int
    mean_width: float
    width_quartiles: tuple[float, float, float]
    rqr_loss: float
    interval_score: float

    @classmethod
    def of(cls, y: Floats, ends: Floats, target: float) -> Self:
        """``ends`` is (2, rows)."""
        seen = _observed(y)
        y = y[seen]
        ends = ends[:, seen]
        lower, upper = np.sort(ends, axis=0)
        below = int(np.sum(y < lower))
        above = int(np.sum(y > upper))
        covered = scipy.stats.binomtest(len(y) - below - above, len(y))
        share = float(covered.statistic)
        least, most = map(float, covered.proportion_ci(0.95))
        first, median, third = np.quantile(upper - lower, [0.25, 0.5, 0.75]).tolist()
        return cls(
            rows=len(y),
            coverage=share,
            coverage_error=(share * (1 - share) / len(y)) ** 0.5,
            coverage_range=(least, most),
            verdict="too low" if most < target else "over" if least > target else "holds",
            below=below,
            above=above,
            crossed=int(np.sum(ends[0] > ends[1])),
            mean_width=float(np.mean(upper - lower)),
            width_quartiles=(first, median, third),
            rqr_loss=float(rqr_losses(y, ends, target).mean()),
            interval_score=interval_score(y, lower, upper, target),
        )
