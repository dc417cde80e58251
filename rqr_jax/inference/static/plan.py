"""From the user's prior, rate and tilt to static targets, taking from a pilot whatever was left open."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.pilot.line import Pilot, observed_rows
from rqr_jax.inference.pilot.linear_scale import LinearScale
from rqr_jax.inference.pilot.winsorizing import winsorized
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.inference.static.default_prior import default_prior
from rqr_jax.inference.static.priors import Horseshoe, Prior, standardized_prior
from rqr_jax.inference.targets import Request, Targets

GivenPrior = Prior | Literal["independent"]


class Plan(NamedTuple):
    """``start`` is shaped (members, 2, columns), and is in the ``coordinates``."""

    targets: Targets
    coordinates: Coordinates
    start: Floats


def plan_with_prior(pilot: Pilot, prior: GivenPrior, targets: Targets) -> Plan:
    start = pilot.standardized_start(targets.mean_tilts)
    if isinstance(prior, Horseshoe):
        coordinates = Coordinates.columnwise(pilot, prior.shrinkage(pilot, targets.y))
        return Plan(targets, coordinates, start=coordinates.position(start @ pilot.design.to_raw.T))
    line = pilot.mean_fit.coefficients
    mean_rate = targets.weights.mean(where=targets.weights > 0)
    coordinates, whiten = Coordinates.whitening(
        pilot.design, line, pilot.noise, pilot.design.gram, mean_rate, standardized_prior(prior, pilot)
    )
    return Plan(targets, coordinates, start=(start - line) @ whiten.T)


class StaticPlanner:
    """Fits the pilot once, for plans under any `Restraint`."""

    def __init__(self, X: Floats, y: Floats, coverage: float, prior: GivenPrior | None, request: Request) -> None:
        self._y = y
        self._prior = prior
        self._request = request
        given = request.rate.given
        weights = given if given is not None and given.ndim else None
        if prior is None:
            self._observed = observed_rows(y, weights)
            counted = np.where(self._observed, y, np.nan)
            fit = partial(LinearScale, X, coverage=coverage)
            self._scaled, self._winsorized = winsorized(counted, fit, coverage, request.placement is not None)
            self.pilot = self._scaled.even
        else:
            self.pilot = Pilot(X, y, coverage, weights, sparse=isinstance(prior, Horseshoe))

    def plan(self, restraint: Restraint) -> Plan:
        if self._prior is None:
            return self._default_plan(restraint)
        pilot = self.pilot
        targets = Targets.resolved(self._y, pilot.noise, self._request, restraint, automatic_rate=pilot.rate)
        return plan_with_prior(pilot, self._prior, targets)

    def _default_plan(self, restraint: Restraint) -> Plan:
        pilot = self._scaled
        targets = Targets.resolved(
            self._y,
            pilot.noise,
            self._request,
            restraint,
            automatic_rate=pilot.noise.rate() / pilot.scale**2,
            scale=pilot.scale,
            numbers_follow_scale=True,
            winsorized=self._winsorized,
        )
        weights = targets.weights[self._observed]
        scale = pilot.scale[self._observed]
        coordinates, whiten = Coordinates.whitening(
            pilot.design,
            pilot.line,
            pilot.noise,
            pilot.design.weighted_gram(weights / weights.mean()),
            weights.mean(),
            default_prior(pilot, scale, restraint.stiffness),
        )
        standardized_tilts = targets.mean_tilts
        if targets.tilt_scale is None:
            standardized_tilts = standardized_tilts / np.average(scale, weights=weights)
        start = pilot.start(standardized_tilts)
        return Plan(targets, coordinates, start=(start - pilot.line) @ whiten.T)
