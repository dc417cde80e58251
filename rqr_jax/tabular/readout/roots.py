"""The readout of fitted roots, which are linear in the features."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.calibration.conformal import Intervals
from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import FitWarning
from rqr_jax.inference.diagnostics import MOST_CROSSING, ordered
from rqr_jax.inference.runaway import RIGID, Restraint, restrained
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.inference.static.sample import sample_static
from rqr_jax.storage.records import storable
from rqr_jax.tabular.readout.location_scale import LocationScale
from rqr_jax.tabular.readout.problem import ReadoutProblem

_FLOOR_SHARE = 0.2
_MOST_FLOOR_ROWS = 12_000


@storable("root-form")
class RootForm(NamedTuple):
    """The ``stiffness`` of the roots' prior, and the ``slope`` by which their tilt follows each row's lean."""

    stiffness: float
    slope: float


PARALLEL = RootForm(stiffness=RIGID, slope=0.0)


@storable("root-readout")
@dataclass(frozen=True)
class RootReadout:
    posterior: StaticPosterior
    form: RootForm
    tilt: float  # The mean over the rows, in the response's units.
    floor: float  # The least half-width.
    stretch: float = 1.0  # Multiplies every half-width.

    def intervals(self, X: Floats) -> Intervals:
        (coefficients,) = self.posterior.mean_coefficients()
        return Intervals.between(*ordered(coefficients @ X.T), self.floor).stretched(self.stretch)

    def without_rows(self, keeps_posterior: bool) -> Self:
        """The posterior is always kept, since its means are the roots."""
        return replace(self, posterior=self.posterior.without_rows())


def least_half_width(coefficients: Floats, X: Floats, model: LocationScale) -> float:
    """Without a floor, rows where the roots meet would stretch every interval."""
    lower, upper = ordered(coefficients @ X[:_MOST_FLOOR_ROWS].T)
    return max(_FLOOR_SHARE * float(np.median(upper - lower)) / 2, 1e-3 * model.noise.sd)


def fit_roots(problem: ReadoutProblem, model: LocationScale, form: RootForm, tilt: float) -> RootReadout:
    """Sample the roots at this standardized ``tilt``, and restrain them if they cross or run away."""
    features = problem.rows.features
    (row_tilts,) = problem.row_tilts(model, np.array([tilt]), form.slope)

    def fit(restraint: Restraint) -> StaticPosterior:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return sample_static(
                features.design,
                model.y,
                problem.coverage,
                tilt=restraint.tilt_share * row_tilts,
                rate=model.rate,
                prior=model.prior(restraint.stiffness),
                chains=4,
                warmup=200,
                draws=500,
                seed=problem.seed,
            )

    is_named = isinstance(problem.tilt, str)
    posterior, restraint = restrained(
        fit, stiffness=form.stiffness, is_tilt_named=is_named, most_crossing=MOST_CROSSING
    )
    if isinstance(problem.tilt, str):
        mean_tilt = problem.mean_tilt(restraint.tilt_share * row_tilts)
    else:
        mean_tilt = problem.tilt
        if posterior.checks[0].runaway:
            warnings.warn(posterior.problems[0], FitWarning, stacklevel=5)
    return RootReadout(
        posterior=posterior,
        form=form._replace(stiffness=restraint.stiffness),
        tilt=mean_tilt,
        floor=least_half_width(posterior.mean_coefficients(), posterior.X, model),
    )


def sampled_posterior(source: ReadoutProblem | StaticPosterior | None, form: RootForm, tilt: float) -> StaticPosterior:
    """For a readout that needed no draws, and kept either its problem or, once saved, their result."""
    assert source is not None
    if isinstance(source, StaticPosterior):
        return source
    return fit_roots(source, source.location_scale(), form, tilt).posterior
