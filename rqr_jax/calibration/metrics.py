"""How good a set of intervals is, on responses that they did not see. Rows with no response are skipped."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.core.loss import smoothed_loss


def interval_scores(y: Floats, lower: Floats, upper: Floats, coverage: float) -> Floats:
    """Each width, plus ``2/(1 − c)`` times the distance of a miss. Lower is better.

    For a one-sided bound it is the margin over the response, plus ``1/(1 − c)`` times the distance of a miss.
    """
    sides = np.isfinite([lower, upper]).sum(0)
    return widths(y, lower, upper) + sides / (1 - coverage) * np.abs(y - np.clip(y, lower, upper))


def widths(y: Floats, lower: Floats, upper: Floats) -> Floats:
    """The response stands in for an infinite end."""
    return np.where(np.isinf(upper), y, upper) - np.where(np.isinf(lower), y, lower)


class Coverage(NamedTuple):
    """A ``share`` of covered rows, as precise as that of so many independent ``effective_rows``."""

    share: float
    effective_rows: float

    @classmethod
    def of(cls, hits: Mask, clusters: Indices | None = None) -> Self:
        """The rows of a cluster tend to be covered or missed together."""
        share = float(hits.mean())
        if clusters is None:
            return cls(share=share, effective_rows=len(hits))
        _, codes, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
        spread = np.sum(np.bincount(codes, hits - share) ** 2) * len(sizes) / max(len(sizes) - 1, 1)
        # With nothing to show how alike its rows are, a cluster counts as one.
        rows = len(hits) ** 2 * share * (1 - share) / spread if spread > 1e-9 else len(sizes)
        return cls(share=share, effective_rows=len(hits) if len(sizes) == len(hits) else min(rows, len(hits)))

    @property
    def error(self) -> float:
        return float((self.share * (1 - self.share) / self.effective_rows) ** 0.5)

    def range(self, searched: int = 1) -> tuple[float, float]:
        """The exact binomial 95% range, which holds for all of so many ``searched`` shares at once."""
        hits = self.share * self.effective_rows
        misses = self.effective_rows - hits
        tail = 0.025 / searched
        least = scipy.special.betaincinv(hits, misses + 1, tail) if self.share > 0 else 0.0
        most = scipy.special.betaincinv(hits + 1, misses, 1 - tail) if self.share < 1 else 1.0
        return float(least), float(most)


def verdict(coverage_range: tuple[float, float], target: float) -> str:
    least, most = coverage_range
    return "too low" if most < target else "over" if least > target else "holds"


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

    ``crossed`` counts the rows whose ends came in the wrong order, before they were sorted. A one-sided bound's
    widths are its margins over the responses, and it has no RQR loss.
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
    rqr_loss: float | None
    interval_score: float

    @classmethod
    def of(cls, y: Floats, ends: Floats, target: float, clusters: Indices | None = None) -> Self:
        """``ends`` is (2, rows)."""
        seen = _observed(y)
        y = y[seen]
        ends = ends[:, seen]
        lower, upper = np.sort(ends, axis=0)
        covered = Coverage.of((lower <= y) & (y <= upper), None if clusters is None else clusters[seen])
        sizes = widths(y, lower, upper)
        first, median, third = np.quantile(sizes, [0.25, 0.5, 0.75]).tolist()
        return cls(
            rows=len(y),
            coverage=covered.share,
            coverage_error=covered.error,
            coverage_range=covered.range(),
            verdict=verdict(covered.range(), target),
            below=int(np.sum(y < lower)),
            above=int(np.sum(y > upper)),
            crossed=int(np.sum(ends[0] > ends[1])),
            mean_width=float(np.mean(sizes)),
            width_quartiles=(first, median, third),
            rqr_loss=float(rqr_losses(y, ends, target).mean()) if np.isfinite(ends).all() else None,
            interval_score=interval_score(y, lower, upper, target),
        )
