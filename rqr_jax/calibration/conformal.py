"""Split conformal calibration: stretch each half-width by a rank of held-out scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask, RowSelection
from rqr_jax.storage.records import storable

# Which misses are counted: both sides' "together", "each" side's against half of the allowance, or one end's alone.
Tails = Literal["together", "each", "upper", "lower"]

# The search runs over sinh of this range, which reaches 10¹⁵, and ends within about 10⁻¹³.
_SEARCHED = 36.0
_BISECTIONS = 50


class TooFewRowsError(ValueError):
    """The rows cannot earn a finite interval at this coverage."""


def _level(coverage: float, tails: Tails) -> Fraction:
    # The decimal that the user wrote: as a float, 0.9 is a little over 9/10, and 9 rows would not do.
    exact = Fraction(coverage).limit_denominator(10**9)
    return (1 + exact) / 2 if tails == "each" else exact


def fewest_rows(coverage: float, tails: Tails = "together") -> int:
    """The fewest calibration rows that earn a finite interval."""
    level = _level(coverage, tails)
    return math.ceil(level / (1 - level))


def excess_coverage(rows: int, coverage: float, tails: Tails) -> float:
    """What rounding the rank up adds to the coverage."""
    level = _level(coverage, tails)
    return float(Fraction(math.ceil((rows + 1) * level), rows + 1) - level) * (2 if tails == "each" else 1)


def least_covering(covers: Callable[[Floats], Mask], rows: int) -> Floats:
    """For each row, the least size at which it is covered. Each must stay covered at any greater size."""
    low = np.full(rows, -_SEARCHED)
    high = np.full(rows, _SEARCHED)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_covered = covers(np.sinh(middle))
        low = np.where(is_covered, low, middle)
        high = np.where(is_covered, middle, high)
    # Responses that tie with the ranked one lie on an end, and round-off must not push them out.
    return np.sinh(high + 2e-9)


class Shares(NamedTuple):
    """What each calibration row counts for, and what a ``new`` one does."""

    rows: Floats
    new: float

    @classmethod
    def of(cls, weights: Floats, clusters: Indices | None = None) -> Self:
        """A cluster's rows share the weight of one row (Lee, Barber and Willett, 2023).

        The new row counts for the mean weight of a cluster that is drawn by weight.
        """
        if not len(weights):
            return cls(rows=weights, new=1.0)
        _, codes = np.unique(np.arange(len(weights)) if clusters is None else clusters, return_inverse=True)
        rows = weights / np.bincount(codes)[codes]
        totals = np.bincount(codes, rows)
        return cls(rows=rows, new=float(totals @ totals / totals.sum()))

    def rank_statistic(self, scores: Floats, coverage: float, tails: Tails = "together") -> float:
        """For equal rows, the ``⌈(n + 1)c⌉``-th smallest score. It is infinite if they are too few."""
        order = np.argsort(scores)
        needed = float(_level(coverage, tails)) * (self.rows.sum() / self.new + 1)
        rank = np.searchsorted(np.cumsum(self.rows[order] / self.new), needed * (1 - 1e-12))
        return float(scores[order[rank]]) if rank < len(scores) else math.inf


class Intervals(NamedTuple):
    """Intervals before calibration, which stretches them about their midpoints."""

    midpoint: Floats
    half_width: Floats

    @classmethod
    def between(cls, lower: Floats, upper: Floats, floor: float) -> "Intervals":
        """The ``floor`` keeps a half-width from zero where the roots meet."""
        return cls(midpoint=(lower + upper) / 2, half_width=np.maximum((upper - lower) / 2, floor))

    def take(self, rows: RowSelection) -> "Intervals":
        return Intervals(midpoint=self.midpoint[..., rows], half_width=self.half_width[..., rows])

    def stretched(self, factor: float) -> "Intervals":
        return self._replace(half_width=factor * self.half_width)

    def scores(self, y: Floats) -> Floats:
        """How many half-widths each response lies above the midpoint."""
        return (y - self.midpoint) / self.half_width


@storable("calibration")
@dataclass(frozen=True)
class Calibration:
    """The interval runs ``below`` half-widths under the midpoint and ``above`` half-widths over it.

    Each is a number, or one per row. An open side's is infinite.
    """

    below: float | Floats
    above: float | Floats

    @classmethod
    def fit(cls, scores: Floats, shares: Shares, coverage: float, tails: Tails) -> Self:
        """``scores`` (2, rows) are the least ``below`` and ``above`` that reach some rows used for nothing else."""
        if tails == "together":
            scores = np.stack([scores.max(0, initial=0)] * 2)
        below, above = (shares.rank_statistic(side, coverage, tails) for side in scores)
        if math.isinf(above):
            worth = shares.rows.sum() / shares.new
            raise TooFewRowsError(
                f"Calibration needs {fewest_rows(coverage, tails)} independent rows of equal weight; got "
                f"{len(shares.rows)}{'' if np.isclose(worth, len(shares.rows)) else f', which are worth {worth:.1f}'}."
            )
        return cls(below=math.inf if tails == "upper" else below, above=math.inf if tails == "lower" else above)

    def apply(self, intervals: Intervals) -> Floats:
        """Both ends, shaped (2, rows)."""
        # A response that an exact fit predicts must not be lost to round-off.
        slack = 1e-9 * intervals.half_width + 8 * np.spacing(np.abs(intervals.midpoint))
        lower = intervals.midpoint - self.below * intervals.half_width - slack
        upper = intervals.midpoint + self.above * intervals.half_width + slack
        return np.stack([lower, upper])


def nested(ends: Floats, coverages: ArrayLike) -> Floats:
    """Widen ``ends`` (levels, 2, ...) in place to take in the narrower levels, which can only raise a coverage."""
    order = np.argsort(coverages)
    ends[order, 0] = np.minimum.accumulate(ends[order, 0])
    ends[order, 1] = np.maximum.accumulate(ends[order, 1])
    return ends
