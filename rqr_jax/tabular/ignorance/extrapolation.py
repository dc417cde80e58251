"""The allowance for a number beyond its fitted range, where its effect may go on at any slope that it has shown."""

import warnings
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.checks import FitWarning
from rqr_jax.storage.records import storable
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.ignorance.probe import Probe
from rqr_jax.tabular.learners.own import Given
from rqr_jax.tabular.readout.fitting import Readout

_STRETCHES = 6
_PROBE_ROWS_PER_CURVE = 8
# A row draws a warning from this share of the range beyond it, or from so many times the reach of the last ten values.
_LEAST_WARNED = 0.1
_TAIL_MULTIPLE = 5.0
_TAIL_ROWS = 10
# From here on, the encoder warns.
_MOST_WARNED = 2.0


def _lenders(values: Floats) -> Indices:
    """Rows whose values are spread about evenly over the range."""
    places = np.linspace(values.min(), values.max(), _STRETCHES + 1)
    nearest = np.abs(values - places[:, None]).argmin(1)
    return nearest[np.abs(values[nearest] - places) <= np.ptp(values) / (4 * _STRETCHES)]


def _along_range(probe: Probe, column: int, lenders: Indices) -> Given:
    """A few rows, once with each lender's value."""
    rows = probe.rows[: -(-len(probe.rows) // _PROBE_ROWS_PER_CURVE)]
    return probe.borrowing(column, np.tile(rows, len(lenders)), np.repeat(lenders, len(rows)))


def _departures(readout: Readout, features: Features, values: Floats) -> Floats:
    """How fast the response may fall below, and rise above, the prediction as the value grows by its whole range.

    ``features`` are those along the range, at these ``values``. The prediction itself may stand still out there,
    or follow the overall slope.
    """
    curves = features.responses(readout.intervals(features.X).midpoint).reshape(len(values), -1)
    slopes = np.diff(curves, axis=0) / np.diff(values)[:, None] * np.ptp(values)
    overall = curves[-1] - curves[0]
    return np.mean([np.maximum(overall, 0) - slopes.min(0), slopes.max(0) - np.minimum(overall, 0)], axis=1).clip(0)


@storable("extrapolation")
class Extrapolation(NamedTuple):
    """The numbers at some ``places`` of the design. The other arrays are (2, places), for the two ends of each.

    Distances are in multiples of a column's fitted range, and a row draws a warning past its ``margins``.
    """

    places: Indices
    ranges: Floats
    departures: Floats
    margins: Floats

    @classmethod
    def probed(cls, probe: Probe, readout: Readout, skipped: int | None) -> Self:
        layout = probe.encoder.numbers
        X = probe.learning.X
        is_kept = (np.ptp(X[:, layout.in_design], axis=0) > 0) & (layout.in_design != skipped)
        columns = X[:, layout.in_design[is_kept]].T
        lenders = [_lenders(values) for values in columns]
        answers = probe.answers(map(partial(_along_range, probe), layout.in_table[is_kept], lenders))
        departures = [
            _departures(readout, features, values[own])
            for features, values, own in zip(answers, columns, lenders, strict=True)
        ]
        tail = min(_TAIL_ROWS, len(X) // 2)
        least, low, high, greatest = np.sort(columns)[:, [0, tail, -1 - tail, -1]].T
        tails = _TAIL_MULTIPLE * np.stack([low - least, greatest - high]) / (greatest - least)
        return cls(
            places=layout.in_design[is_kept],
            ranges=np.stack([least, greatest]),
            departures=np.reshape(departures, (-1, 2)).T,
            margins=np.maximum(tails, _LEAST_WARNED + 2 * _TAIL_ROWS / len(X)),
        )

    def distances(self, X: Floats) -> tuple[Indices, Floats]:
        """The rows with a value beyond its range, and how far under and over each lies: (2, those rows, places)."""
        least, greatest = self.ranges
        values = X[:, self.places]
        rows = np.flatnonzero(((values < least) | (values > greatest)).any(1))
        return rows, np.maximum([least - values[rows], values[rows] - greatest], 0) / (greatest - least)

    def allowance(self, X: Floats) -> Floats:
        """Shaped (2, rows). Over the first range's length the slope itself may steepen, as a parabola's does."""
        rows, distances = self.distances(X)
        under, over = distances * (1 + np.minimum(distances, 1))
        allowance = np.zeros((2, len(X)))
        # Several columns' departures are unlikely all to go one way.
        allowance[:, rows] = np.sqrt(self.departures**2 @ over.T**2 + self.departures[::-1] ** 2 @ under.T**2)
        return allowance

    def warn(self, X: Floats, names: list[str]) -> None:
        _, distances = self.distances(X)
        counts = ((distances > self.margins[:, None]) & (distances < _MOST_WARNED)).sum((0, 1))
        for index in np.flatnonzero(counts * (distances < _MOST_WARNED).all((0, 1))):
            warnings.warn(
                f"Column {names[self.places[index]]!r} is outside its fitted range in {counts[index]:,} row(s). Their "
                "intervals widen with the distance, but nothing guarantees them.",
                FitWarning,
                stacklevel=2,
            )
