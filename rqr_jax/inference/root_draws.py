"""Draws of both roots at many rows, which are summarized a few rows at a time."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from rqr_jax.calibration.metrics import rqr_losses
from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.inference.diagnostics import ordered
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.runtime.chunks import row_chunks
from rqr_jax.runtime.threads import on_every_core

ENDS = ["lower", "upper"]

_Place = tuple[int, slice]


def _sorted_quantiles(draws: Floats, probabilities: Floats) -> Floats:
    """Quantiles (probability, rows) of draws (rows, draws). A vectorized sort beats `np.quantile`."""
    draws = np.sort(draws)
    place = probabilities * (draws.shape[1] - 1)
    left = draws[:, np.floor(place).astype(int)]
    right = draws[:, np.ceil(place).astype(int)]
    return (left + (right - left) * (place % 1)).T


class Losses(NamedTuple):
    per_draw: Floats  # (members, chains, draws)
    per_row: Floats  # (members, rows)


class RootDraws(NamedTuple):
    """``at(member, some of the rows)`` gives the draws of both roots there, shaped (chain, draw, 2, rows).

    ``shape`` counts the members, chains and draws. Draws whose spread was adjusted come with the ``mean_widths``
    (members, rows) that they had before, and keep them.
    """

    shape: tuple[int, ...]
    rows: int
    at: Callable[[int, RowSelection], Floats]
    mean_widths: Floats | None = None

    def ends(self, member: int, rows: RowSelection) -> tuple[Floats, Floats]:
        lower, upper = ordered(self.at(member, rows))
        if self.mean_widths is None:
            return lower, upper
        # A linear adjustment keeps each root's mean, but not the ends' means at a row where some draws cross.
        found = upper.mean((0, 1)) - lower.mean((0, 1))
        wanted = self.mean_widths[member, rows]
        if len(moved := np.flatnonzero(np.abs(wanted - found) > 1e-9 * found)):
            rise = (upper - lower)[..., moved] * (wanted[moved] / np.maximum(found[moved], 1e-300) - 1) / 2
            lower[..., moved] -= rise
            upper[..., moved] += rise
        return lower, upper

    def _places(self) -> list[_Place]:
        """Chunks small enough to stay in a core's cache."""
        members, chains, draws = self.shape
        return [*product(range(members), row_chunks(self.rows, 16 * chains * draws))]

    def _by_row(self) -> Floats:
        return np.empty((self.shape[0], self.rows))

    def moments(self, power: int = 1) -> RootMoments:
        moments = RootMoments(midpoint=self._by_row(), half_width=self._by_row(), variance=self._by_row())

        def summarize(place: _Place) -> None:
            for whole, part in zip(moments, RootMoments.of(self.at(*place), power), strict=True):
                whole[place] = part

        on_every_core(summarize, self._places())
        return moments

    def _summaries(
        self, pair_at: Callable[[int, RowSelection], Iterable[Floats]], names: Sequence[str], credibility: float
    ) -> dict[str, Floats]:
        if not 0 < credibility < 1:
            raise ValueError(f"credibility must lie strictly between 0 and 1; got {credibility!r}.")
        band = np.array([1 - credibility, 1 + credibility]) / 2
        means = {name: self._by_row() for name in names}
        spreads = {f"{name}_{figure}": self._by_row() for name in names for figure in ("sd", "low", "high")}

        def summarize(place: _Place) -> None:
            for name, values in zip(names, pair_at(*place), strict=True):
                values = np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T)
                means[name][place] = values.mean(1)
                spreads[f"{name}_sd"][place] = values.std(1)
                spreads[f"{name}_low"][place], spreads[f"{name}_high"][place] = _sorted_quantiles(values, band)

        on_every_core(summarize, self._places())
        return means | spreads

    def summaries(self, credibility: float) -> dict[str, Floats]:
        """The variables of `Posterior.interval`, each shaped (members, rows)."""
        found = self._summaries(self.ends, ENDS, credibility)
        lower, upper = (found[end] for end in ENDS)
        return {"lower": lower, "upper": upper, "midpoint": (lower + upper) / 2, "width": upper - lower} | found

    def pair_summaries(self, names: Sequence[str], credibility: float) -> dict[str, Floats]:
        """For draws of two quantities with these ``names``, which are not roots and so are not put in order."""
        return self._summaries(lambda member, rows: np.moveaxis(self.at(member, rows), -2, 0), names, credibility)

    def losses(self, y: Floats, coverage: float) -> Losses:
        losses = Losses(per_draw=np.zeros(self.shape), per_row=self._by_row())
        count = np.count_nonzero(~np.isnan(y))
        for member, rows in self._places():
            values = rqr_losses(y[rows], self.at(member, rows), coverage)
            losses.per_row[member, rows] = values.mean((0, 1))
            losses.per_draw[member] += np.nansum(values, axis=-1) / count
        return losses
