"""Whether a fit can be trusted: agreement of chains, crossing roots and runaway roots."""

from dataclasses import dataclass

import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.inference.mixing import FEWEST_EFFECTIVE_DRAWS, MOST_R_HAT
from rqr_jax.inference.runaway import TiltRange, is_admissible
from rqr_jax.storage.records import storable

WATCHED_ROWS = 32
MOST_CROSSING = 0.05
# Up to this share, crossing is only the tail of an ordered posterior.
SLIGHT_CROSSING = 0.01


def spread_over(count: int, most: int) -> Indices:
    """At most ``most`` evenly spaced indices below ``count``."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def ordered(roots: Floats) -> tuple[Floats, Floats]:
    """Lower and upper ends from draws shaped (..., 2, rows)."""
    return np.minimum(roots[..., 0, :], roots[..., 1, :]), np.maximum(roots[..., 0, :], roots[..., 1, :])


def crossing_share(gaps: Floats) -> float:
    """The share of (draw, row) pairs in ``gaps``, one root less the other, against their draw's usual sign."""
    positive = np.mean(gaps > 0, axis=1)
    return float(np.minimum(positive, 1 - positive).mean())


@storable("checks")
@dataclass(frozen=True)
class Checks:
    """The findings for one member of a grid."""

    tilt: float
    admissible_tilts: TiltRange
    coverage: float
    least_coverage: float
    width: float
    r_hat: float
    ess_bulk: float
    ess_tail: float
    crossing: float
    runaway_rows: int
    divergences: int
    converged: bool

    @property
    def inadmissible(self) -> bool:
        return not is_admissible(self.tilt, self.admissible_tilts)

    @property
    def runaway(self) -> bool:
        return self.inadmissible or self.runaway_rows > 0

    @property
    def ess(self) -> float:
        return min(self.ess_bulk, self.ess_tail)

    @property
    def is_mixed(self) -> bool:
        return not (self.r_hat > MOST_R_HAT or self.ess < FEWEST_EFFECTIVE_DRAWS)

    def problems(self) -> list[str]:
        """Each problem in plain words. A runaway root causes the others, so it stands alone."""
        least, greatest = self.admissible_tilts
        if self.inadmissible:
            return [
                f"The tilt is outside the admissible range, {least:.4g} to {greatest:.4g}: one root runs "
                "away, held only by the prior. Use a tilt nearer zero."
            ]
        if not np.isfinite(self.width):
            return ["The draws are not finite. Use a tighter prior, or dtype='float64'."]
        if self.runaway:
            return [
                f"A root runs away from the data at {self.runaway_rows:,} row(s), where the tilt is too "
                "large for the local noise or a column is rare. Use a tilt nearer zero or a tighter prior."
            ]
        problems = []
        if self.r_hat > MOST_R_HAT:
            problems.append(
                f"The chains disagree (R-hat {self.r_hat:.3f}, over {MOST_R_HAT}). Run more warm-up and draws; if it "
                "persists, they are in different modes."
            )
        if self.ess < FEWEST_EFFECTIVE_DRAWS:
            problems.append(
                f"Too few draws are effective: {self.ess:,.0f}, where {FEWEST_EFFECTIVE_DRAWS} are needed. Run more "
                "draws, or call resume()."
            )
        if self.crossing > MOST_CROSSING:
            problems.append(
                f"The roots cross in {self.crossing:.0%} of draws and rows, so the interval pinches shut inside "
                "the data. Use another model, a tighter prior, or a rate for each row."
            )
        if self.coverage < self.least_coverage:
            problems.append(
                f"The interval holds only {self.coverage:.0%} of the fitted responses. The prior may be too tight, "
                "or the rates may favour rows that the roots cannot tell from the rest."
            )
        if self.divergences:
            problems.append(f"{self.divergences:,} transitions diverged. Run more warm-up.")
        if not self.converged:
            problems.append("The search stopped before it converged.")
        return problems
