"""One series' fitted forecaster, as plain data, and how many of them are moved on together."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rqr_jax.calibration import conformal
from rqr_jax.core.arrays import Floats
from rqr_jax.data.calendar import Calendar
from rqr_jax.forecasting import filter_bank, recursion, roots
from rqr_jax.forecasting.constants import Constants
from rqr_jax.forecasting.design import SeriesDesign, Steps
from rqr_jax.forecasting.filter_bank import MOVING_STATES, BankState, FilterBank, Forecasts
from rqr_jax.forecasting.recursion import Job
from rqr_jax.forecasting.roots import RootInputs, RootSettings, RootState
from rqr_jax.storage.records import storable


@storable("fitted-series")
@dataclass(frozen=True)
class FittedSeries:
    """While no value has been negative, ``floor`` is 0 and no end goes below it."""

    calendar: Calendar
    design: SeriesDesign
    floor: float
    bank: FilterBank
    bank_state: BankState
    root_settings: RootSettings
    root_state: RootState

    def choices(self) -> dict[str, object]:
        """The settings in use one step ahead. Those of the filters are averaged by their weights."""
        bank = self.bank
        newest = self.bank_state.newest
        weights = np.asarray(newest.weights[0])
        states = {name: MOVING_STATES.index(name) for name in ("level", "slope", "autoregression")}
        if self.design.seasons:
            states["seasonal"] = len(MOVING_STATES)
        variances = (bank.evolution / bank.noise)[np.array([*states.values()])] @ weights
        tilt = float(self.root_settings.tilts_at(newest.scale)[0, 0]) * newest.scale[0]
        last, tilted = self.design.response_scale.back(np.array([newest.last, newest.last + tilt]))
        return {
            "step": self.calendar.step,
            "periods": self.design.periods,
            "trend": bool(weights @ (bank.prior[states["slope"]] > 0) > 0.5),
            "autoregression": tuple((bank.autoregression @ weights).tolist()),
            "variances": dict(zip(states, variances.tolist(), strict=True)),
            "log": self.design.response_scale.log is not None,
            "tilt": float(tilted - last),
        }


class Advanced(NamedTuple):
    """``ends[t, level, h − 1]`` was issued for step ``t`` when the latest value was that of ``t − h``."""

    series: FittedSeries
    ends: Floats


def _issued(series: FittedSeries, steps: Steps, forecasts: Forecasts, scaled: Floats) -> Floats:
    """In the response's units, nested, and not negative unless some value before them was."""
    working = forecasts.centre[:, None, :, None] + forecasts.scale[:, None, :, None] * scaled
    ends = series.design.response_scale.back(np.asarray(working))
    first_negative = np.argmax(np.r_[steps.y < 0, True])
    origins = np.arange(len(ends))[:, None] - np.arange(1, ends.shape[2] + 1)
    ends = np.maximum(ends, np.where(origins >= first_negative, -np.inf, series.floor)[:, None, :, None])
    return conformal.nested(ends.transpose(1, 3, 0, 2), series.root_settings.coverage[:, 0]).transpose(2, 0, 3, 1)


def advance(constants: Constants, fitted: list[FittedSeries], news: list[Steps], is_lone: bool) -> list[Advanced]:
    bank_jobs = [
        Job(
            settings=series.bank,
            state=series.bank_state,
            inputs=series.design.bank_inputs(steps, int(series.bank_state.clock)),
        )
        for series, steps in zip(fitted, news, strict=True)
    ]
    banks = recursion.run(filter_bank.step, constants, bank_jobs, is_lone)
    root_jobs = [
        Job(
            settings=series.root_settings,
            state=series.root_state,
            inputs=RootInputs(y=job.inputs.y, forecasts=bank.outputs),
        )
        for series, job, bank in zip(fitted, bank_jobs, banks, strict=True)
    ]
    root_results = recursion.run(roots.step, constants, root_jobs, is_lone)
    results = []
    for series, steps, bank, root in zip(fitted, news, banks, root_results, strict=True):
        moved = replace(
            series,
            calendar=series.calendar.moved_to(steps.times[-1]),
            floor=-np.inf if (steps.y < 0).any() else series.floor,
            bank_state=bank.state,
            root_state=root.state,
        )
        results.append(Advanced(series=moved, ends=_issued(series, steps, bank.outputs, np.asarray(root.outputs))))
    return results
