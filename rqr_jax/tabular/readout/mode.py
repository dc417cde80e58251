"""The readout of roots at their smoothed mode, which needs no sampler and so compiles nothing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rqr_jax.calibration.conformal import Intervals
from rqr_jax.core.arrays import Floats
from rqr_jax.inference.diagnostics import ordered
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.storage.records import storable
from rqr_jax.tabular.readout.location_scale import LocationScale
from rqr_jax.tabular.readout.problem import ReadoutProblem
from rqr_jax.tabular.readout.roots import RootForm, least_half_width, sampled_posterior


@storable("mode-readout")
@dataclass(frozen=True)
class ModeReadout:
    """The posterior of the same roots is sampled from the ``source`` if it is asked for."""

    coefficients: Floats
    form: RootForm
    standardized_tilt: float
    tilt: float  # The mean over the rows, in the response's units.
    floor: float  # The least half-width.
    source: ReadoutProblem | StaticPosterior | None
    stretch: float = 1.0  # Multiplies every half-width.

    def intervals(self, X: Floats) -> Intervals:
        return Intervals.between(*ordered(self.coefficients @ X.T), self.floor).stretched(self.stretch)

    @cached_property
    def posterior(self) -> StaticPosterior:
        return sampled_posterior(self.source, self.form, self.standardized_tilt)

    def without_rows(self, keeps_posterior: bool) -> Self:
        return replace(self, source=self.posterior.without_rows() if keeps_posterior else None)


def fit_mode(problem: ReadoutProblem, model: LocationScale, form: RootForm, tilt: float) -> ModeReadout:
    row_tilts = problem.row_tilts(model, np.array([tilt]), form.slope)
    (coefficients,) = model.modes(form.stiffness, row_tilts)
    return ModeReadout(
        coefficients=coefficients,
        form=form,
        standardized_tilt=tilt,
        tilt=problem.mean_tilt(row_tilts[0]),
        floor=least_half_width(coefficients, problem.rows.features.X, model),
        source=problem,
    )
