"""What the responses say about their own range: hard edges, and a lattice such as the whole numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.storage.records import storable

_FEWEST_ROWS = 100
# An extreme is crowded if this share of the responses lies within this share of the interquartile range from it.
_EDGE_SHARE = 0.02
_EDGE_DEPTH = 0.05
# A bound is kept if it saves this share of the mean width.
_LEAST_SAVING = 0.005
# A bound is an atom if this share of the responses equal it. An end goes to it from within this share of the width.
_ATOM_SHARE = 0.05
_ATOM_REACH = 0.25


def _lattice_step(y: Floats) -> float:
    """The spacing of responses that often tie and all lie on one grid, or 0."""
    values = np.unique(y)
    if not 1 < len(values) <= len(y) / 4:
        return 0.0
    step = np.ptp(values) / np.rint(np.ptp(values) / np.diff(values).min())
    places = (values - values[0]) / step
    return float(step) if places[-1] < 1e4 and np.abs(places - np.rint(places)).max() < 1e-6 else 0.0


@storable("support")
@dataclass(frozen=True)
class Support:
    """Responses lie from ``least`` to ``greatest``, and, if ``step`` is not 0, whole steps from ``origin``.

    Trimming an interval to them loses no response that was seen. An end that just misses one of the ``atoms`` would
    lose many, so it takes that in.
    """

    least: float = -np.inf
    greatest: float = np.inf
    origin: float = 0.0
    step: float = 0.0
    atoms: tuple[float, ...] = ()

    @classmethod
    def of(cls, y: Floats, lower: Floats, upper: Floats) -> Self:
        """From all the responses, and some of their intervals. A bound is kept only if those often pass it.

        Zero may bound positive responses. Their extremes may only if they are crowded, since a thin tail goes on.
        """
        if len(y) < _FEWEST_ROWS:
            return cls()
        least, low, first, third, high, greatest = np.quantile(y, [0, _EDGE_SHARE, 0.25, 0.75, 1 - _EDGE_SHARE, 1])
        depth = _EDGE_DEPTH * (third - first)
        worthwhile = _LEAST_SAVING * np.mean(upper - lower)
        floor = least if low - least <= depth else 0.0 if least >= 0 else -np.inf
        ceiling = greatest if greatest - high <= depth else np.inf
        step = _lattice_step(y)
        extremes = () if step else (float(least), float(greatest))
        return cls(
            least=float(floor) if np.maximum(floor - lower, 0).mean() > worthwhile else -np.inf,
            greatest=float(ceiling) if np.maximum(upper - ceiling, 0).mean() > worthwhile else np.inf,
            origin=float(least),
            step=step,
            atoms=tuple(value for value in extremes if np.mean(y == value) >= _ATOM_SHARE),
        )

    def trim(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        reach = _ATOM_REACH * (upper - lower)
        for atom in self.atoms:
            is_near = (lower - reach <= atom) & (atom <= upper + reach)
            lower = np.where(is_near, np.minimum(lower, atom), lower)
            upper = np.where(is_near, np.maximum(upper, atom), upper)
        if self.step:
            first = np.ceil((lower - self.origin) / self.step)
            last = np.floor((upper - self.origin) / self.step)
            # Only whole numbers are exact. Other ends stay just outside, so that round-off cannot lose a response.
            slack = 0 if self.origin.is_integer() and self.step.is_integer() else 2e-6
            ends = (self.origin + self.step * place for place in (first - slack, last + slack))
            lower, upper = np.where(first <= last, np.clip([*ends], lower, upper), [lower, upper])
        return np.clip(lower, self.least, self.greatest), np.clip(upper, self.least, self.greatest)
