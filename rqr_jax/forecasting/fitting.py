"""Fit several series together: choose each one's scale and filters, then run its roots and calibrate them."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.forecasting import filter_bank, recursion, roots, search
from rqr_jax.forecasting.constants import Constants
from rqr_jax.forecasting.filter_bank import BankState, FilterBank, Forecasts
from rqr_jax.forecasting.problem import SeriesProblem
from rqr_jax.forecasting.recursion import Job
from rqr_jax.forecasting.root_settings import admissible_tilts, calibrated_settings, uncalibrated_settings
from rqr_jax.forecasting.series import FittedSeries
from rqr_jax.forecasting.settings import ForecastSettings
from rqr_jax.inference.runaway import TiltRange, refuse_inadmissible


class _BankRun(NamedTuple):
    """A bank of filters from these ``points`` of the search space, run over a whole series."""

    problem: SeriesProblem
    points: Floats
    bank: FilterBank
    state: BankState
    y: Floats  # In working units.
    forecasts: Forecasts

    @property
    def errors(self) -> Floats:
        return np.asarray(self.forecasts.scaled_errors(self.y))

    def deviance(self) -> float:
        """Minus the log density of the values under Laplace errors, in their own units, which compares two scales."""
        design = self.problem.design
        y = self.problem.steps.y
        log = design.response_scale.log
        slope = design.unit * (1 if log is None else y + log.step) + 0 * y
        return float(np.nanmean(np.minimum(np.abs(self.errors), 10) + np.log(self.forecasts.scale * slope[:, None])))


def _run_banks(
    constants: Constants, problems: list[SeriesProblem], points: list[Floats], is_lone: bool
) -> list[_BankRun]:
    jobs = []
    for problem, own in zip(problems, points, strict=True):
        bank = problem.recipe.bank(own)
        inputs = problem.design.bank_inputs(problem.steps, clock=0)
        jobs.append(Job(settings=bank, state=filter_bank.start(constants, bank), inputs=inputs))
    results = recursion.run(filter_bank.step, constants, jobs, is_lone)
    return [
        _BankRun(
            problem=problem, points=own, bank=job.settings, state=result.state, y=job.inputs.y, forecasts=result.outputs
        )
        for problem, own, job, result in zip(problems, points, jobs, results, strict=True)
    ]


def _search(constants: Constants, scales: list[list[SeriesProblem]], seed: int, is_lone: bool) -> list[_BankRun]:
    """For each series, the better of its ``scales``, with its filters gathered around the best of them."""
    problems = [problem for each in scales for problem in each]
    runs = iter(_run_banks(constants, problems, [search.spread_points(seed)] * len(problems), is_lone))
    tried = [[next(runs) for _ in each] for each in scales]
    best = [each[0] if len(each) == 1 else min(each, key=_BankRun.deviance) for each in tried]
    for round_seed, stage in enumerate(search.ROUNDS, start=seed + 1):
        long_enough = {index: run for index, run in enumerate(best) if len(run.y) >= stage.fewest_steps}
        points = [
            search.refined_points(run.points, run.state.losses, round_seed, stage.scatter)
            for run in long_enough.values()
        ]
        refined = _run_banks(constants, [run.problem for run in long_enough.values()], points, is_lone)
        for index, run in zip(long_enough, refined, strict=True):
            best[index] = run
    return best


class SeriesFit(NamedTuple):
    """``admissible_tilts`` are in the series' units, and are found only for a tilt that is a number other than 0."""

    series: FittedSeries
    admissible_tilts: TiltRange | None

    def checked(self, tilt: float | str) -> FittedSeries:
        if self.admissible_tilts is not None:
            refuse_inadmissible(float(tilt), self.admissible_tilts)
        return self.series


def _root_job(constants: Constants, settings: ForecastSettings, run: _BankRun, errors: Floats) -> Job:
    design = run.problem.design
    usual_top = np.inf if design.response_scale.log is None else float(np.nanquantile(run.y, 0.95))
    root_settings = uncalibrated_settings(errors, settings.coverages, settings.tilt, design.unit, usual_top)
    inputs = roots.RootInputs(y=run.y, forecasts=run.forecasts)
    return Job(settings=root_settings, state=roots.start(constants, root_settings), inputs=inputs)


def _admissible_tilts(settings: ForecastSettings, run: _BankRun, errors: Floats) -> TiltRange | None:
    if isinstance(settings.tilt, str) or settings.tilt == 0:
        return None
    scale = run.problem.design.unit * np.asarray(run.forecasts.scale)[:, 0]
    return admissible_tilts(errors[:, 0], scale, settings.coverages)


def fit_series(
    constants: Constants, settings: ForecastSettings, scales: list[list[SeriesProblem]], is_lone: bool
) -> list[SeriesFit]:
    """``scales`` has, for each series, its problem on each scale that is worth trying."""
    runs = _search(constants, scales, settings.random_state, is_lone)
    all_errors = [run.errors for run in runs]
    jobs = [_root_job(constants, settings, run, errors) for run, errors in zip(runs, all_errors, strict=True)]
    results = recursion.run(roots.step, constants, jobs, is_lone)
    fits = []
    for run, errors, job, result in zip(runs, all_errors, jobs, results, strict=True):
        series = FittedSeries(
            calendar=run.problem.calendar.moved_to(run.problem.steps.times[-1]),
            design=run.problem.design,
            floor=0.0 if np.nanmin(run.problem.steps.y) >= 0 else -np.inf,
            bank=run.bank,
            bank_state=run.state,
            root_settings=calibrated_settings(job.settings, errors, np.asarray(result.outputs)),
            root_state=result.state,
        )
        fits.append(SeriesFit(series=series, admissible_tilts=_admissible_tilts(settings, run, errors)))
    return fits
