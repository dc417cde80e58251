"""What the responses say about their own range: hard edges, and a lattice such as the whole numbers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.storage.records import storable

_FEWEST_BOUNDED_ROWS = 100
# An extreme is crowded if this share of the responses lies within this share of the interquartile range from it.
_EDGE_SHARE = 0.02
_EDGE_DEPTH = 0.05
# A bound is kept if it saves this share of the mean width.
_LEAST_SAVING = 0.005
# A bound is an atom if this share of the responses equal it. An end goes to it from within this share of the width.
ATOM_SHARE = 0.05
_ATOM_REACH = 0.25
_RELEASE = 3.0
_LATTICE_TOLERANCE = 1e-6


def _lattice_step(y: Floats) -> float:
    """The spacing of responses that often tie and all lie on one grid, or 0."""
    values = np.unique(y)
    if not 1 < len(values) <= len(y) / 4:
        return 0.0
    step = np.ptp(values) / np.rint(np.ptp(values) / np.diff(values).min())
    places = (values - values[0]) / step
    return float(step) if places[-1] < 1e4 and np.abs(places - np.rint(places)).max() < _LATTICE_TOLERANCE else 0.0


@storable("support")
@dataclass(frozen=True)
class Support:
    """Responses lie from ``least`` to ``greatest``, and, if ``step`` is not 0, whole steps from ``origin``.

    An interval is trimmed to them until its stretch reaches ``release``, so that any other response has a finite score.
    An end that just misses one of the ``atoms`` takes it in. If it ``snaps``, an interval always holds the step
    nearest to its centre.
    """

    least: float = -np.inf
    greatest: float = np.inf
    origin: float = 0.0
    step: float = 0.0
    atoms: tuple[float, ...] = ()
    snaps: bool = True
    release: float = _RELEASE

    @classmethod
    def of(cls, y: Floats) -> Self:
        """Zero may bound positive responses. Their extremes may only if they are crowded, since a thin tail goes on."""
        step = _lattice_step(y)
        if len(y) < _FEWEST_BOUNDED_ROWS:
            return cls(origin=float(y.min()), step=step)
        least, low, first, third, high, greatest = np.quantile(y, [0, _EDGE_SHARE, 0.25, 0.75, 1 - _EDGE_SHARE, 1])
        depth = _EDGE_DEPTH * (third - first)
        extremes = () if step else (float(least), float(greatest))
        return cls(
            least=float(least) if low - least <= depth else 0.0 if least >= 0 else -np.inf,
            greatest=float(greatest) if greatest - high <= depth else np.inf,
            origin=float(least),
            step=step,
            atoms=tuple(value for value in extremes if np.mean(y == value) >= ATOM_SHARE),
        )

    def worthwhile(self, lower: Floats, upper: Floats) -> Self:
        """With only the bounds that are atoms, or that these intervals often pass."""

        def is_kept(bound: float, excess: Floats) -> bool:
            return bound in self.atoms or np.maximum(excess, 0).mean() > _LEAST_SAVING * np.mean(upper - lower)

        return replace(
            self,
            least=self.least if is_kept(self.least, self.least - lower) else -np.inf,
            greatest=self.greatest if is_kept(self.greatest, upper - self.greatest) else np.inf,
        )

    def firm(self) -> Self:
        """With only the bounds that a trend is unlikely to pass: zero, and the atoms."""
        return replace(
            self,
            least=self.least if self.least in (0, *self.atoms) else -np.inf,
            greatest=self.greatest if self.greatest in (0, *self.atoms) else np.inf,
        )

    def holds(self, y: Floats) -> Mask:
        places = (y - self.origin) / (self.step or np.inf)
        return (self.least <= y) & (y <= self.greatest) & (np.abs(places - np.rint(places)) <= _LATTICE_TOLERANCE)

    def _on_lattice(self, lower: Floats, upper: Floats, centre: Floats) -> Floats:
        first = np.ceil((lower - self.origin) / self.step)
        last = np.floor((upper - self.origin) / self.step)
        # Only whole numbers are exact. Other ends stay just outside, so that round-off cannot lose a response.
        is_exact = self.origin.is_integer() and self.step.is_integer()
        slack = np.array([[-2], [2]]) * (0 if is_exact else _LATTICE_TOLERANCE)
        if not self.snaps:
            ends = self.origin + self.step * (np.stack([first, last]) + slack)
            return np.where(first <= last, np.clip(ends, lower, upper), [lower, upper])
        nearest = np.rint((centre - self.origin) / self.step)
        return self.origin + self.step * (np.stack([np.minimum(first, nearest), np.maximum(last, nearest)]) + slack)

    def trim(self, lower: Floats, upper: Floats, centre: Floats) -> Floats:
        """Both ends, shaped (2, rows). Intervals that are nested around one ``centre`` stay nested."""
        for atom in self.atoms:
            reach = _ATOM_REACH * (upper - lower)
            is_near = (lower - reach <= atom) & (atom <= upper + reach)
            lower = np.where(is_near, np.minimum(lower, atom), lower)
            upper = np.where(is_near, np.maximum(upper, atom), upper)
        ends = self._on_lattice(lower, upper, centre) if self.step else np.stack([lower, upper])
        return np.clip(ends, self.least, self.greatest)
