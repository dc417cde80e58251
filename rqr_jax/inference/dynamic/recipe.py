"""A dynamic model as the user gave it, which can be planned for any of the responses."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.dynamic.evolution import Evolution, SharedMidpoint
from rqr_jax.inference.dynamic.methods import DynamicProblem, Fold
from rqr_jax.inference.dynamic.model import Components, Part
from rqr_jax.inference.dynamic.plan import plan
from rqr_jax.inference.pilot.line import observed_rows
from rqr_jax.inference.pilot.winsorizing import winsorized
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.targets import Request, Targets
from rqr_jax.runtime.devices import on_host
from rqr_jax.storage.records import storable


@storable("dynamic-recipe")
class Recipe(NamedTuple):
    parts: tuple[Part, ...]
    evolution: Evolution
    is_centred: bool  # Whether the covariates' means go into the level.


class DynamicPlanner:
    """Fits the Gaussian model once, for targets under any `Restraint`."""

    def __init__(self, y: Floats, recipe: Recipe, request: Request, coverage: float) -> None:
        self._y = y
        self._request = request
        model = Components(*recipe.parts)
        model, to_states = model.centred() if recipe.is_centred else (model, None)
        fit = partial(plan, model=model, evolution=recipe.evolution, request=request.rate, coverage=coverage)
        with on_host():
            if isinstance(recipe.evolution, SharedMidpoint):
                counted = np.where(observed_rows(y, request.rate.given), y, np.nan)
                planned, self._winsorized = winsorized(counted, fit, coverage, request.placement is not None)
            else:
                planned, self._winsorized = fit(y), None
        self.plan = planned._replace(prior=replace(planned.prior, to_states=to_states))

    def fold(self, restraint: Restraint, keep_states: bool, parallel: bool | None) -> Fold:
        """The start is an ordered interval around the Gaussian fit."""
        planned = self.plan
        scale = 1.0 if planned.scale is None else planned.scale
        targets = Targets.resolved(
            self._y,
            planned.noise,
            self._request,
            restraint,
            automatic_rate=planned.noise.rate(matched=False) / scale**2,
            scale=planned.scale,
            numbers_follow_scale=planned.prior.half_width is not None,
            winsorized=self._winsorized,
        )
        problem = DynamicProblem(
            prior=planned.prior,
            unit=planned.noise.sd,
            prior_states=planned.prior_states,
            gaussian_components=planned.prior.components(planned.gaussian_states),
            keep_states=keep_states,
            parallel=parallel,
        )
        offsets = planned.noise.ends(np.mean(targets.row_tilts / scale, axis=1))
        start = problem.gaussian_components.sum(0) + scale * offsets[:, None, :, None]
        return Fold(problem=problem, targets=targets, start=start)
