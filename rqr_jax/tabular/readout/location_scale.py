"""A mean line with a noise scale for each row, from which come row rates, row tilts and a prior that shrinks."""

from functools import cached_property

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.inference.pilot.noise import Noise, winsorizing_bounds
from rqr_jax.inference.static.priors import Gaussian
from rqr_jax.inference.static.sample import grid_modes

_MOST_SCALE_RATIO = 10.0


class LocationScale:
    """The pilot's line, and a log-linear ``scale`` with mean 1. Tilts grow with it, and rates shrink by its square.

    Attributes:
        y: the responses, with the far tails of their residuals pulled in if asked to ``winsorize``.
        noise: the law of the residuals over their scale.
        rate: of each row.
        lean: how much more often than usual each row lies above the line. It falls where the noise skews right.
    """

    def __init__(
        self, X: Floats, y: Floats, coverage: float, weights: Floats | None = None, winsorize: bool = False
    ) -> None:
        self._X = X
        self._pilot = Pilot(X, y, coverage, weights)
        design = self._pilot.design
        fitted = X @ self._pilot.prior_mean
        logs = design.values(design.fit_log_mean(np.abs(y - fitted) / self._pilot.noise.sd + 1e-3))
        scale = np.exp(np.clip(logs - logs.mean(), -np.log(_MOST_SCALE_RATIO), np.log(_MOST_SCALE_RATIO)))
        self.scale = scale / scale.mean()
        self.y = y
        if winsorize:
            least, greatest = winsorizing_bounds((y - fitted) / self.scale, coverage)
            self.y = np.clip(y, fitted + least * self.scale, fitted + greatest * self.scale)
        parameters = self._pilot.mean_fit.parameters
        self.noise = Noise(self.y / self.scale, fitted / self.scale, parameters, coverage, weights)
        self.rate = self.noise.rate() * design.weights / self.scale**2
        signs = design.values(design.fit(np.sign(y - fitted)).coefficients)
        self.lean = np.clip(signs - np.average(signs, weights=design.weights), -0.3, 0.3)

    def row_tilts(self, tilt: float | Floats, slope: float) -> Floats:
        """The tilt (..., rows) of each row, for a mean standardized ``tilt`` that follows the lean by ``slope``."""
        return (np.asarray(tilt)[..., None] + slope * self.noise.sd * self.lean) * self.scale

    def prior(self, stiffness: float) -> Gaussian:
        """Pulls the roots towards parallel with the mean line, which steadies rare and redundant columns.

        ``stiffness`` adds to that pull, in multiples of the number of rows.
        """
        pilot = self._pilot
        slopes = pilot.mean_fit.parameters + 1
        covariance = np.eye(len(pilot.design.gram)) / slopes + pilot.mean_fit.covariance
        covariance /= 1 + stiffness * pilot.noise.rows / slopes
        covariance[pilot.design.level, pilot.design.level] = 100
        return Gaussian(mean=pilot.prior_mean, covariance=pilot.design.raw_covariance(pilot.noise.sd**2 * covariance))

    @cached_property
    def _weighted_pilot(self) -> Pilot:
        return Pilot(self._X, self.y, self.noise.coverage, self.rate)

    def modes(self, stiffness: float, row_tilts: Floats) -> Floats:
        """The coefficients (tilts, 2, columns) of the roots at each of these tilts."""
        return grid_modes(self._weighted_pilot, self._X, self.y, self.rate, self.prior(stiffness), row_tilts)
