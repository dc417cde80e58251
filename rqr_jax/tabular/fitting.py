"""Fit one model to a table: prepare its features, fit a readout for each coverage, and calibrate them."""

from typing import NamedTuple

import numpy as np

from rqr_jax.calibration.conformal import Calibration, Intervals
from rqr_jax.core.arrays import Indices
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.tabular.calibrating import calibrated, scores_of
from rqr_jax.tabular.ensemble.model import Ensemble
from rqr_jax.tabular.features import LinearFeatures
from rqr_jax.tabular.ignorance.extrapolation import Extrapolation
from rqr_jax.tabular.ignorance.probe import Probe
from rqr_jax.tabular.ignorance.unknown_values import UnknownValues
from rqr_jax.tabular.level import Level
from rqr_jax.tabular.model import RowCounts, TableModel
from rqr_jax.tabular.preparation import Prepared, TrainingTable
from rqr_jax.tabular.readout.fitting import Readout, fit_readout
from rqr_jax.tabular.readout.problem import ReadoutProblem
from rqr_jax.tabular.settings import TableSettings
from rqr_jax.tabular.subjects import places_among, subject_keys
from rqr_jax.tabular.support import Support

_MOST_READOUT_ROWS = 30_000
_MOST_TRIMMING_ROWS = 5000


class FittedReadout(NamedTuple):
    """For cross-calibration, with each learning row's interval from the other folds."""

    readout: Readout
    out_of_fold: Intervals | None


def fit_readouts(prepared: Prepared, settings: TableSettings, may_sample: bool = True) -> list[FittedReadout]:
    """An ensemble's six columns are known so well that their mode will do, unless the roots are the whole result."""
    is_ensemble = isinstance(prepared.features, Ensemble)
    tilt = settings.readout_tilt
    rows = prepared.rows
    if prepared.mode != "cross":
        # The roots have few coefficients for their rows, so fewer folds choose among them as well.
        rows = rows.take(slice(_MOST_READOUT_ROWS)) if is_ensemble else rows
        rows = rows._replace(fold=rows.fold % (2 if is_ensemble else 3))
    return [
        FittedReadout(
            *fit_readout(
                ReadoutProblem(rows=rows, coverage=settings.readout_coverage(coverage), tilt=tilt, seed=prepared.seed),
                allows_band=is_ensemble and tilt == "shortest",
                samples=may_sample and not (is_ensemble and isinstance(tilt, str) and prepared.mode != "none"),
                cross_calibrates=prepared.mode == "cross",
            )
        )
        for coverage in settings.coverages
    ]


def _support(prepared: Prepared, readouts: list[Readout], settings: TableSettings) -> Support:
    if settings.readout_tilt != "shortest":
        return Support()
    some = prepared.rows.features.take(slice(_MOST_TRIMMING_ROWS))
    ends = [some.responses(Calibration(below=1.0, above=1.0).apply(readout.intervals(some.X))) for readout in readouts]
    return Support.of(prepared.rows.y).worthwhile(*np.hstack(ends))


def _uncalibrated(
    prepared: Prepared, readouts: list[Readout], settings: TableSettings, identifier: str | None, drifts: bool
) -> TableModel:
    """Everything that the learning rows decide. A time that ``drifts`` has its own allowance."""
    rows = prepared.rows
    probe = Probe(encoder=prepared.encoder, features=prepared.features, learning=prepared.given)
    unknown = UnknownValues.probed(probe, prepared.encoded.unknown, skipped=identifier)
    raw = Calibration(
        below=np.inf if settings.side == "upper" else 1.0, above=np.inf if settings.side == "lower" else 1.0
    )
    levels = tuple(
        Level(
            readout=readout,
            calibration=raw,
            by_group={},
            unknown_allowance=unknown.allowances(readout, rows, settings.readout_coverage(coverage)),
            drift=0.0,
        )
        for readout, coverage in zip(readouts, settings.coverages, strict=True)
    )
    mean_coefficients = None
    if isinstance(prepared.features, LinearFeatures):
        mean_coefficients = Pilot(rows.features.X, rows.y, max(settings.coverages), rows.weights).prior_mean
    return TableModel(
        settings=settings,
        target=None,
        encoder=prepared.encoder,
        features=prepared.features,
        mean_coefficients=mean_coefficients,
        levels=levels,
        support=_support(prepared, readouts, settings),
        extrapolation=Extrapolation.probed(probe, readouts[0], skipped=prepared.time_place if drifts else None),
        timeline=None,
        identifier=identifier,
        known_subjects=None,
        mode=prepared.mode,
        row_counts=RowCounts(fitted=len(rows.y), calibrating=0, wild=prepared.wild, missing=0),
        fitted_rows=None,
    )


def learned_subjects(prepared: Prepared, identifier: str) -> Indices:
    return np.unique(subject_keys(prepared.given.table[identifier]))


def served_rows(prepared: Prepared, data: TrainingTable) -> Indices:
    """The rows that this model would predict: those of known subjects, or of new ones, or all."""
    identifier = data.dependence.identifier
    if identifier is None:
        return np.arange(len(data.y))
    is_known = places_among(learned_subjects(prepared, identifier), subject_keys(data.table[identifier])) >= 0
    return np.flatnonzero(is_known == data.for_known)


def finish(
    prepared: Prepared,
    readouts: list[FittedReadout],
    data: TrainingTable,
    settings: TableSettings,
    drifts: bool = False,
) -> TableModel:
    model = _uncalibrated(prepared, [each.readout for each in readouts], settings, data.dependence.identifier, drifts)
    if prepared.mode == "none":
        return model
    unseen = prepared.unseen
    if prepared.mode == "split":
        calibrating = data.take(unseen[served_rows(prepared, data.take(unseen))])
        return calibrated(model, calibrating, scores_of(model, calibrating))
    rows = model.read(prepared.encoded, prepared.rows.features)
    out_of_fold = [
        level.family(rows, model.support, each.out_of_fold).scores(prepared.rows.y, settings.tails)
        for level, each in zip(model.levels, readouts, strict=True)
    ]
    scores = np.concatenate([scores_of(model, data.take(unseen)), out_of_fold], axis=-1)
    return calibrated(model, data.take(np.r_[unseen, prepared.learning]), scores)
