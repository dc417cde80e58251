"""The readouts to choose among, each with out-of-fold intervals along a grid of tilts."""

from typing import NamedTuple, Self

import numpy as np

from rqr_jax.calibration.conformal import Intervals
from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.inference.diagnostics import MOST_CROSSING, crossing_share, ordered
from rqr_jax.tabular.readout.band import band
from rqr_jax.tabular.readout.location_scale import LocationScale
from rqr_jax.tabular.readout.problem import ReadoutProblem
from rqr_jax.tabular.readout.roots import PARALLEL, RootForm, least_half_width

_GRID_TILTS = 7
# Tilt for each unit of lean, in deviations. Cornish–Fisher gives 1.4 and 0.47 at coverage 0.9, which strong skews
# do not admit.
_SLOPES = {"shortest": (0.4, 0.75), "equal-tailed": (0.35,)}
_LEAST_LEAN_SD = 0.03
# A fold's modes are fitted to about this many values, within these counts of rows.
_TRAINING_VALUES = 100_000
_TRAINING_ROWS = (4000, 12_000)


class Candidate(NamedTuple):
    """Intervals shaped (tilts, rows), from roots of one ``form`` or, with none, from a band."""

    form: RootForm | None
    tilts: Floats
    intervals: Intervals
    crossed: bool

    def take(self, rows: RowSelection) -> Self:
        return self._replace(intervals=self.intervals.take(rows))

    def each_tilt(self) -> list[Intervals]:
        pairs = zip(self.intervals.midpoint, self.intervals.half_width, strict=True)
        return [Intervals(midpoint=midpoint, half_width=half_width) for midpoint, half_width in pairs]

    def at(self, tilt: float) -> Intervals:
        shares = np.array([np.interp(tilt, self.tilts, unit) for unit in np.eye(len(self.tilts))])
        return Intervals(midpoint=shares @ self.intervals.midpoint, half_width=shares @ self.intervals.half_width)


def band_candidate(rows: int) -> Candidate:
    return Candidate(form=None, tilts=np.zeros(1), intervals=band((1, rows), 1.0), crossed=False)


def root_candidates(problem: ReadoutProblem, model: LocationScale, folds: int) -> list[Candidate]:
    """Simplest first. The intervals are for the rows of the first ``folds``, from the modes of the other folds."""
    tilts = np.zeros(1)
    forms = [PARALLEL, RootForm(stiffness=0.0, slope=0.0)]
    if isinstance(problem.tilt, str):
        tilts = np.linspace(*model.noise.usable_tilts(), _GRID_TILTS)
        if model.lean.std() > _LEAST_LEAN_SD:
            forms += [RootForm(stiffness=0.0, slope=slope) for slope in _SLOPES[problem.tilt]]
    judged = problem.rows.take(np.flatnonzero(problem.rows.fold < folds))
    midpoints, half_widths = np.zeros((2, len(forms), len(tilts), len(judged.y)))
    crossing = np.zeros(len(forms))
    most_rows = int(np.clip(_TRAINING_VALUES / judged.features.X.shape[1], *_TRAINING_ROWS))
    for fold in range(folds):
        training = problem.take(np.flatnonzero(problem.rows.fold != fold)[:most_rows])
        X = training.rows.features.X
        own = training.location_scale()
        is_held = judged.fold == fold
        held_X = judged.features.X[is_held]
        for index, form in enumerate(forms):
            modes = own.modes(form.stiffness, training.row_tilts(own, tilts, form.slope))
            held = Intervals.between(*ordered(modes @ held_X.T), least_half_width(modes, X, own))
            midpoints[index][:, is_held] = held.midpoint
            half_widths[index][:, is_held] = held.half_width
            crossing[index] += np.median([crossing_share(np.diff(pair, axis=0) @ X.T) for pair in modes]) / folds
    return [
        Candidate(
            form=form,
            tilts=tilts,
            intervals=Intervals(midpoint=midpoints[index], half_width=half_widths[index]),
            crossed=bool(crossing[index] > MOST_CROSSING),
        )
        for index, form in enumerate(forms)
    ]
