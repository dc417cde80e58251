"""What a readout is fitted to."""

from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, RowSelection
from rqr_jax.inference.pilot.noise import near_minimum
from rqr_jax.inference.runaway import refuse_inadmissible
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.readout.location_scale import LocationScale

_ANCHOR_ROWS = 500
_ANCHOR_TILTS = 41


class LabelledRows(NamedTuple):
    """Rows in a random order, with their frozen features and their responses."""

    features: Features
    y: Floats
    weights: Floats
    fold: Indices

    @property
    def residuals(self) -> Floats:
        return self.features.residuals(self.y)

    def take(self, rows: RowSelection) -> Self:
        return self._replace(
            features=self.features.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            fold=self.fold[rows],
        )


class ReadoutProblem(NamedTuple):
    rows: LabelledRows
    coverage: float
    tilt: float | str
    seed: int

    def take(self, rows: RowSelection) -> Self:
        return self._replace(rows=self.rows.take(rows))

    def location_scale(self) -> LocationScale:
        rows = self.rows
        return LocationScale(
            rows.features.X, rows.residuals, self.coverage, rows.weights, winsorize=self.tilt == "shortest"
        )

    def row_tilts(self, model: LocationScale, tilts: Floats, slope: float) -> Floats:
        """A number that the user gave is the same for all rows. A chosen tilt grows with each row's noise."""
        if isinstance(self.tilt, str):
            return model.row_tilts(np.clip(tilts, *model.noise.usable_tilts()), slope)
        return self.tilt / self.rows.features.scale[None]

    def anchor(self, model: LocationScale, placement: str) -> float:
        """The tilt that the residuals' own law gives. On a log scale, the shortest interval lies lower than theirs."""
        features = self.rows.features.take(slice(_ANCHOR_ROWS))
        if placement != "shortest" or features.log is None:
            return model.noise.tilt(placement)
        tilts = np.linspace(*model.noise.usable_tilts(), _ANCHOR_TILTS)
        ends = features.responses(model.noise.ends(tilts)[..., None] * model.scale[:_ANCHOR_ROWS])
        widths = np.diff(np.maximum(ends, features.log.least), axis=1).mean((1, 2))
        return float(np.average(tilts, weights=near_minimum(widths, len(self.rows.y))))

    def mean_tilt(self, row_tilts: Floats) -> float:
        """In the response's units."""
        features = self.rows.features
        return float(np.mean(features.responses(row_tilts) - features.responses(0 * row_tilts)))

    def check_admissible(self, model: LocationScale) -> None:
        """What counts is the rate-weighted mean of the tilt, in the units in which the roots are fitted."""
        if isinstance(self.tilt, str) or self.tilt == 0:
            return
        inverse_scale = np.average(1 / self.rows.features.scale, weights=model.rate)
        size = np.average(model.scale, weights=model.rate) / inverse_scale
        least, greatest = size * np.array(model.noise.admissible_tilts)
        refuse_inadmissible(self.tilt, (least, greatest))
