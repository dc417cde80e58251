"""From a traced model's pilot to its targets, and to the coordinates in which each is sampled."""

from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
from jaxtyping import PyTree

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.loss import half_width_of, midpoint_of
from rqr_jax.inference.pilot.line import observed_rows
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.targets import Request, Targets
from rqr_jax.inference.traced.bound import BoundModel
from rqr_jax.kernels.traced.curvature import colouring
from rqr_jax.kernels.traced.gauss_newton import MOST_FREEDOM, PilotRows, fit_pilot
from rqr_jax.kernels.traced.states import Whitening
from rqr_jax.runtime.compiling import jit_quickly
from rqr_jax.runtime.kernel_arrays import on_device

_FOLDS = 5
# The pilot's Gaussian can guide HMC if the energy strays from it by less than this.
_MOST_ROUGHNESS = 1.0
# The posterior has heavier tails than its curvature implies, and a wider guide makes the moves long enough for them.
_CURVATURE_SHARE = 0.7
_fit_pilot = jit_quickly(fit_pilot)


def one_if_equal(values: Floats, observed: Mask) -> Floats:
    """A number in place of one value per row, where the observed rows all have it."""
    values = np.asarray(values, float)
    return values if np.ptp(values[observed]) else np.asarray(values[observed][0])


class TracedPlanner:
    """Fits the pilot once, for targets under any `Restraint`.

    Attributes:
        reference_rate: the model's own rate at the pilot, if it depends on the sites and is to be used.
    """

    def __init__(self, bound: BoundModel, request: Request, dtype: str) -> None:
        self._bound = bound
        self._request = request
        self._dtype = dtype
        self._y = bound.loss.counted_y
        self._observed = observed_rows(self._y, request.rate.given)
        rate_varies = bound.model.varies("rate")
        rate = request.rate.given if rate_varies or not request.rate.is_auto else bound.loss.rate
        self._scale = None if rate is None else np.where(self._observed, rate, 1.0) ** -0.5
        self.pilot = self._fitted(self._observed, bound.start)
        if not np.isfinite(self.pilot.roots).all():
            raise ValueError("The pilot fit of this model overflowed. Give its sites starting values with init=.")
        self.reference_rate = self.pilot.rate if rate_varies and request.rate.is_auto else None
        self.centre = np.asarray(midpoint_of(self.pilot.roots))
        freedom = min(float(self.pilot.freedom[0]), MOST_FREEDOM * self._observed.sum())
        self.noise = self._noise(self.centre, self.pilot.scale, freedom)

    def _fitted(self, rows: Mask, start: Floats) -> PyTree:
        """A `PilotFit` of NumPy arrays."""
        loss = self._bound.loss
        arrays: dict[str, PyTree] = {
            "y": np.where(rows, self._y, 0),
            "weights": np.where(rows, loss.weights, 0.0),
            "scale": self._scale,
            "coverage": np.asarray(loss.coverage),
            "is_bounded": self._bound.is_bounded,
        }
        inputs: PyTree = on_device((PilotRows(**arrays), start), self._dtype)
        fit = jax.device_get(_fit_pilot(self._bound.model, *inputs))
        return jax.tree.map(lambda values: np.asarray(values, float), fit)

    def _noise(self, centre: Floats, scale: Floats, freedom: float) -> Noise:
        rows = self._observed
        return Noise(self._y[rows], centre[rows], freedom, self._bound.loss.coverage, scale=scale[rows])

    @cached_property
    def _held_out_noise(self) -> Noise:
        """Of each row's residual from a pilot that did not see it."""
        fold = np.random.default_rng(0).permutation(len(self._y)) % _FOLDS
        centre, scale = np.empty((2, len(fold)))
        for is_held in fold == np.arange(_FOLDS)[:, None]:
            fit = self._fitted(self._observed & ~is_held, self.pilot.position)
            centre[is_held] = midpoint_of(fit.roots)[is_held]
            scale[is_held] = fit.scale[is_held]
        return self._noise(centre, scale, 0)

    @property
    def is_nearly_gaussian(self) -> bool:
        return self.pilot.curvature.prior.ndim == 2 and bool(self.pilot.roughness < _MOST_ROUGHNESS)

    def targets(self, restraint: Restraint) -> Targets:
        pilot = self.pilot
        scale = pilot.scale if np.ptp(pilot.scale[self._observed]) else None
        rate = self.noise.rate() / pilot.scale**2 if pilot.rate is None else pilot.rate
        rate = one_if_equal(rate, self._observed)
        targets = Targets.resolved(self._y, self.noise, self._request, restraint, automatic_rate=rate, scale=scale)
        if (placement := self._request.placement) is not None:
            tilt = np.clip(self._held_out_noise.tilt(placement), *self.noise.usable_tilts())
            targets = replace(targets, tilts=np.full_like(targets.tilts, restraint.tilt_share * tilt))
        weights = one_if_equal(self._bound.loss.weights, self._observed)
        return replace(targets, rate=np.asarray(np.multiply(targets.rate, weights)))

    def whitening(self, targets: Targets) -> Whitening:
        """With a leading axis for the members."""
        pilot = self.pilot
        rows = self._observed
        rates = targets.weights[rows]
        scale = pilot.scale[rows]
        tilts = targets.mean_tilts / (np.average(scale, weights=rates) if targets.tilt_scale is None else 1)
        ends = self.noise.ends(tilts)
        half_width = np.mean(half_width_of(pilot.roots)[rows] / scale)
        shifts = np.stack([ends.mean(1), np.ptp(ends, axis=1) / 2 - abs(half_width)], axis=1)
        by_end = _CURVATURE_SHARE * np.stack([self.noise.curvatures(own) for own in ends])
        curvatures = by_end if half_width >= 0 else by_end[:, ::-1]
        # The pilot's curvature is under rates of its own, in the same proportions.
        factors = targets.rate_factors * (rates @ (pilot.sd * scale) ** 2) / self._bound.loss.weights[rows].sum()
        precision = pilot.curvature.prior + np.tensordot(factors[:, None] * curvatures, pilot.curvature.of_roots, 1)
        if precision.ndim == 3 and not self.is_nearly_gaussian:
            # Correlations that hold only at the pilot would mislead NUTS, which cannot tune them away.
            precision *= np.maximum(np.outer(pilot.is_steady, pilot.is_steady), np.eye(len(pilot.position)))
        return Whitening(
            centre=pilot.position + shifts @ pilot.shifts,
            colour=colouring(precision) if precision.ndim == 3 else precision**-0.5,
            curvatures=curvatures,
            leverage=np.full(targets.members, pilot.freedom.mean() / rows.sum()),
        )
