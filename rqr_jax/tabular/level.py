"""One coverage of a table model: its readout, its allowances and its calibration."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.calibration.conformal import Calibration, Intervals, Shares, Tails, TooFewRowsError
from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.data.columns import matched_labels
from rqr_jax.storage.records import storable
from rqr_jax.tabular.family import Family
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.readout.fitting import Readout
from rqr_jax.tabular.support import Support


class ReadRows(NamedTuple):
    """All that the levels need to know of some rows. ``beyond`` (2, rows) is their allowance for extrapolation."""

    features: Features
    unknown: Mask
    beyond: Floats
    horizons: Floats


class ScoredRows(NamedTuple):
    """Calibration rows, with `Family.scores` and any labels of their groups."""

    scores: Floats
    weights: Floats
    clusters: Indices
    groups: pd.Categorical | None

    def calibration(self, rows: Indices | slice, coverage: float, tails: Tails) -> Calibration:
        return Calibration.fit(
            self.scores[:, rows], Shares.of(self.weights[rows], self.clusters[rows]), coverage, tails
        )


@storable("level")
@dataclass(frozen=True)
class Level:
    """A group with too few rows for a calibration of its own has the overall one.

    Each end of a row after the fit moves out by ``drift`` times its horizon, in the response's units.
    """

    readout: Readout
    calibration: Calibration
    by_group: dict[str, Calibration]
    unknown_allowance: Floats | None  # (2, the table's columns)
    drift: float | Floats

    def family(self, rows: ReadRows, support: Support, intervals: Intervals | None = None) -> Family:
        """Around the readout's own ``intervals``, unless others are given."""
        intervals = self.readout.intervals(rows.features.X) if intervals is None else intervals
        allowance = rows.beyond + self.drift * rows.horizons
        if self.unknown_allowance is not None and rows.unknown.any():
            allowance = allowance + self.unknown_allowance @ rows.unknown.T
        return Family(
            intervals=intervals,
            features=rows.features,
            allowance=allowance,
            support=support,
            is_extrapolated=rows.beyond.any(0) | (rows.horizons > 0),
        )

    def row_calibration(self, groups: pd.Series | None) -> Calibration:
        if groups is None or not self.by_group:
            return self.calibration
        names = matched_labels(groups, self.by_group)
        own = [self.by_group.get(name, self.calibration) for name in names.categories]
        return Calibration(
            below=np.array([each.below for each in own])[names.codes],
            above=np.array([each.above for each in own])[names.codes],
        )

    def calibrated(self, rows: ScoredRows, coverage: float, tails: Tails) -> Self:
        by_group = {}
        if rows.groups is not None:
            for name, own in pd.Series(rows.groups).groupby(rows.groups, observed=True).indices.items():
                with suppress(TooFewRowsError):
                    by_group[name] = rows.calibration(own, coverage, tails)
        return replace(self, calibration=rows.calibration(slice(None), coverage, tails), by_group=by_group)
