"""From frozen features to uncalibrated ends: try the candidates out of fold, choose one, and fit it to every row."""

from dataclasses import replace

import numpy as np

from rqr_jax.calibration.conformal import Intervals
from rqr_jax.tabular.readout.band import BandReadout
from rqr_jax.tabular.readout.candidates import Candidate, band_candidate, root_candidates
from rqr_jax.tabular.readout.mode import ModeReadout, fit_mode
from rqr_jax.tabular.readout.problem import ReadoutProblem
from rqr_jax.tabular.readout.roots import RootReadout, fit_roots
from rqr_jax.tabular.readout.selection import Validation
from rqr_jax.tabular.support import Support

Readout = RootReadout | ModeReadout | BandReadout

_ENOUGH_VALIDATION_ROWS = 6000


def _out_of_fold(validation: Validation, candidates: list[Candidate]) -> Intervals:
    """Each row's interval from a fit, and a choice, that did not see it.

    The folds may choose different candidates, so each is stretched first. Only then can their scores be pooled.
    """
    fold = validation.rows.fold
    midpoint, half_width = np.zeros((2, len(fold)))
    for is_held in fold == np.unique(fold)[:, None]:
        selection = validation.take(~is_held).select([candidate.take(~is_held) for candidate in candidates])
        held = candidates[selection.candidate].take(is_held).at(selection.tilt).stretched(selection.stretch)
        midpoint[is_held] = held.midpoint
        half_width[is_held] = held.half_width
    return Intervals(midpoint=midpoint, half_width=half_width)


def fit_readout(
    problem: ReadoutProblem, allows_band: bool, samples: bool, cross_calibrates: bool
) -> tuple[Readout, Intervals | None]:
    """The readout; and for cross-calibration, every row's out-of-fold interval.

    The roots are posterior means if it ``samples``, and otherwise the smoothed mode that is close to those.
    """
    rows = problem.rows
    model = problem.location_scale()
    problem.check_admissible(model)
    folds = int(rows.fold.max()) + 1
    if not cross_calibrates:
        folds = min(-(-_ENOUGH_VALIDATION_ROWS * folds // len(rows.y)), folds)
    placement = problem.tilt if isinstance(problem.tilt, str) else "equal-tailed"
    validation = Validation(
        rows=rows.take(np.flatnonzero(rows.fold < folds)),
        coverage=problem.coverage,
        placement=placement,
        anchor=problem.anchor(model, placement),
        support=Support.of(rows.y) if placement == "shortest" else Support(),
    )
    candidates = root_candidates(problem, model, folds)
    if allows_band:
        candidates.insert(0, band_candidate(len(validation.rows.y)))
    selection = validation.select(candidates)
    out_of_fold = _out_of_fold(validation, candidates) if cross_calibrates else None

    form = candidates[selection.candidate].form
    if form is None:
        return BandReadout(half_width=selection.stretch, parallel_roots=problem), out_of_fold
    roots = (fit_roots if samples else fit_mode)(problem, model, form, selection.tilt)
    return replace(roots, stretch=selection.stretch) if cross_calibrates else roots, out_of_fold
