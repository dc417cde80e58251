"""Draws of both roots at many rows, which are summarized a few rows at a time."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple, Self

import jax
import numpy as np

from rqr_jax.calibration.metrics import rqr_losses
from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.inference.diagnostics import ordered
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.inference.row_summaries import (
    Place,
    Summaries,
    band_levels,
    even_chunks,
    fill_in_parallel,
    is_worth_compiling,
)
from rqr_jax.inference.streaming import Spread, Stream, root_moments, spread_of_ends
from rqr_jax.runtime.chunks import row_chunks
from rqr_jax.runtime.threads import on_every_core

ENDS = ["lower", "upper"]

# A user's model has to be compiled in any case, and its values then take longer to reach NumPy than to sort.
_COST_OF_A_MODEL = 10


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
    (members, rows) that they had before, and keep them. With a ``stream`` of the same draws, large summaries run in
    compiled code, in that ``dtype`` and on at least ``streamed_rows`` at a time. A model that ``computes_every_row``
    to give any of them is asked for as many as there is room for.
    """

    shape: tuple[int, ...]
    rows: int
    at: Callable[[int, RowSelection], Floats]
    mean_widths: Floats | None = None
    stream: Callable[[int, RowSelection], Stream] | None = None
    streamed_rows: int = 0
    computes_every_row: bool = False
    dtype: str = "float32"

    @classmethod
    def streaming(cls, shape: tuple[int, ...], rows: int, stream: Callable[[int, RowSelection], Stream]) -> Self:
        """For a stream whose function also takes NumPy arrays."""

        def at(member: int, rows: RowSelection) -> Floats:
            return np.moveaxis(stream(member, rows).values().reshape(2, *shape[1:], -1), 0, 2)

        return cls(shape=shape, rows=rows, at=at, stream=stream)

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

    def _places(self) -> list[Place]:
        """Chunks small enough to stay in a core's cache."""
        members, chains, draws = self.shape
        values_per_row = chains * draws // 4 if self.computes_every_row else 16 * chains * draws
        return [*product(range(members), row_chunks(self.rows, values_per_row))]

    def _by_row(self) -> Floats:
        return np.empty((self.shape[0], self.rows))

    @property
    def _is_streamed(self) -> bool:
        rows = self.rows * (_COST_OF_A_MODEL if self.computes_every_row else 1)
        return self.stream is not None and self.mean_widths is None and is_worth_compiling(self.shape, rows)

    def _each_stream(self, fill: Callable[[Place, Stream], None]) -> None:
        stream = self.stream
        assert stream is not None
        chunks = even_chunks(self.rows, self.rows if self.computes_every_row else self.streamed_rows)
        with jax.enable_x64(self.dtype == "float64"), jax.default_matmul_precision("highest"):
            fill_in_parallel(lambda place: fill(place, stream(*place)), self.shape[0], chunks)

    def _each_place(self, fill: Callable[[Place], None]) -> None:
        if not self.computes_every_row:
            on_every_core(fill, self._places())
            return
        for place in self._places():
            fill(place)

    def moments(self, power: int = 1) -> RootMoments:
        moments = RootMoments(midpoint=self._by_row(), half_width=self._by_row(), variance=self._by_row())

        def fill(place: Place, found: RootMoments) -> None:
            for whole, part in zip(moments, found, strict=True):
                whole[place] = part

        def fill_from(place: Place, own: Stream) -> None:
            found = jax.device_get(root_moments(own.function, power, own.by_draw, own.by_row))
            fill(place, found._replace(midpoint=own.centre + found.midpoint))

        if self._is_streamed:
            self._each_stream(fill_from)
        else:
            self._each_place(lambda place: fill(place, RootMoments.of(self.at(*place), power)))
        return moments

    def _summaries(
        self, pair_at: Callable[[int, RowSelection], Iterable[Floats]], names: Sequence[str], credibility: float
    ) -> dict[str, Floats]:
        levels = band_levels(credibility)
        found = Summaries(names, self.shape[0], self.rows)

        def summarize(place: Place) -> None:
            pair = [np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T) for values in pair_at(*place)]
            spread = Spread(
                mean=np.stack([values.mean(1) for values in pair]),
                sd=np.stack([values.std(1) for values in pair]),
                band=np.stack([_sorted_quantiles(values, levels) for values in pair], axis=1),
            )
            found.fill(place, spread)

        self._each_place(summarize)
        return found

    def summaries(self, credibility: float) -> dict[str, Floats]:
        """Both ends' figures in `Posterior.interval`, each shaped (members, rows)."""
        if not self._is_streamed:
            return self._summaries(self.ends, ENDS, credibility)
        levels = band_levels(credibility).astype(np.float32)
        found = Summaries(ENDS, self.shape[0], self.rows)

        def fill(place: Place, own: Stream) -> None:
            found.fill(place, jax.device_get(spread_of_ends(own.function, own.by_draw, own.by_row, levels)), own.centre)

        self._each_stream(fill)
        return found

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


def with_midpoint_and_width(ends: dict[str, Floats]) -> dict[str, Floats]:
    lower, upper = (ends[end] for end in ENDS)
    return {"lower": lower, "upper": upper, "midpoint": (lower + upper) / 2, "width": upper - lower} | ends
