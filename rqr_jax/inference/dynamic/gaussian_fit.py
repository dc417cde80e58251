"""The same state-space model with Gaussian noise, which gives the roots a centre, a noise scale and a speed."""

from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import Floats
from rqr_jax.core.sites import Sites
from rqr_jax.inference.dynamic.evolution import Discount
from rqr_jax.inference.dynamic.likelihood import Variances, most_likely
from rqr_jax.inference.dynamic.path_prior import PathPrior
from rqr_jax.inference.pilot.noise import Noise, residual_unit
from rqr_jax.kernels import Paths
from rqr_jax.runtime.compiling import jit_compact_loops
from rqr_jax.runtime.kernel_arrays import pad_rows
from rqr_jax.statespace.gains import discounted_gains
from rqr_jax.statespace.smoother import innovations

# Candidates for 1 − γ: of a trend, and of the other components as a share of that.
_LOSSES = np.geomspace(1e-5, 0.1, 9)
_SHARES = (1.0, 0.03)
_PROBES = 3
_VARIANCE_STEPS = 4


class _Discounted(NamedTuple):
    """A discounted filter's ``g``, its scaled innovations ``z`` and its ``W``, at each row."""

    g: Array
    z: Array
    W: Array


class _OneStepFit(NamedTuple):
    deviance: float  # With the noise variance profiled out.
    variance: float
    gain: float


class Plan(NamedTuple):
    """The prior, the Gaussian fit's states, and its residuals: divided by ``scale``, if the noise is uneven."""

    prior: PathPrior
    discount: Discount | None
    prior_states: Floats
    gaussian_states: Floats
    noise: Noise
    scale: Floats | None

    @property
    def centre(self) -> Floats:
        return self.prior.components(self.gaussian_states).sum(0)


class Smoothed(NamedTuple):
    states: Floats
    parameters: float  # The degrees of freedom that they take.


@jit_compact_loops
def _prior_mean(model: Paths, m0: Floats) -> Array:
    return model.system.path_from(jnp.asarray(m0), jnp.zeros_like(model.system.f))


@jit_compact_loops
def _discounted(model: Paths, factors: Floats, precision: Floats, y: Floats) -> _Discounted:
    system = model.system
    observations = Sites.observing(y, precision)
    gains, W = discounted_gains(system, observations.precision, jnp.asarray(factors), model.live)
    return _Discounted(g=gains.g, z=innovations(system, gains, observations), W=W)


@jit_compact_loops
def _smoothed(model: Paths, precision: Floats, series: Floats) -> Array:
    return jax.vmap(lambda y: model.solve(Sites.observing(y, precision)).states)(series)


class GaussianFit:
    """Built on a prior whose ``W`` is still open. It works in float64, in multiples of ``unit``."""

    def __init__(self, prior: PathPrior, y: Floats, weights: Floats, static_sd: float) -> None:
        self.prior = prior
        self.y = y
        self.observed = weights > 0
        self.weights = weights / weights[self.observed].mean()
        steps = np.diff(y[self.observed])
        self.unit = residual_unit(min(static_sd, float(np.sqrt(np.mean(steps**2) / 2))), y[self.observed])
        self._model = prior.paths(self.unit, "float64")
        self.prior_states = np.asarray(_prior_mean(self._model, prior.m0))[: len(y)]
        if not np.isfinite(self.prior_states).all():
            raise ValueError("G is explosive: the prior mean of the states overflows within the series.")
        centred = y - prior.components(self.prior_states).sum(0)
        self._y = pad_rows(np.where(self.observed, centred / self.unit, 0))

    def _filtered(self, factors: Floats, precision: Floats, y: Floats) -> _Discounted:
        """``y`` is padded. The result is in NumPy, and is not."""
        filtered = _discounted(self._model, factors, pad_rows(precision), y)
        return jax.tree.map(lambda values: np.asarray(values)[: len(self.y)], filtered)

    def _one_step_fit(self, factors: Floats, y: Floats) -> _OneStepFit:
        filtered = self._filtered(factors, self.weights, y)
        g = filtered.g[self.observed]
        z = filtered.z[self.observed]
        with np.errstate(all="ignore"):
            variance = float(np.mean(z**2 / (g * self.weights[self.observed]))) + 1e-12
            deviance = float(np.log(variance) - np.mean(np.log(g)))
            # The first rows only pin down θ₀, whatever the discount.
            settled = g[min(2 * len(self.prior.m0), len(g) // 2) :]
            return _OneStepFit(deviance=deviance, variance=variance, gain=float(np.mean(1 - settled)))

    @cached_property
    def _persistence(self) -> Floats:
        """Each component's decay in variance at each step. A discount must undo it, or the component dies out."""
        ends = np.cumsum(self.prior.sizes)
        blocks = (self.prior.G[0][block, block] for block in map(slice, ends - self.prior.sizes, ends))
        radii = np.array([np.abs(np.linalg.eigvals(block)).max() for block in blocks])
        return np.where(radii > 0.999, 1, np.maximum(radii**2, 0.05))

    def choose_discount(self, coverage: float, half_width: Floats | float = 0.0) -> tuple[Floats, float]:
        """The factors that predict best one step ahead, and the noise variance under them.

        Only misses tell a root where it belongs, so the filter may not react faster than they arrive. That
        also rules out factors under which confounded components inflate each other without bound. A root has to
        follow the ``half_width`` as well as the centre.
        """
        y = self._y + pad_rows(self.observed * (half_width - np.mean(half_width)) / self.unit)
        is_trend = np.array([name.startswith("trend") for name in self.prior.names])
        shares = _SHARES if 0 < is_trend.sum() < len(is_trend) else _SHARES[:1]
        candidates = [self._persistence * (1 - a * np.where(is_trend, 1, b)) for a, b in product(_LOSSES, shares)]
        fits = [self._one_step_fit(factors, y) for factors in candidates]
        most_gain = fits[0].gain + 1 - coverage
        deviances = [fit.deviance if np.isfinite(fit.deviance) and fit.gain <= most_gain else np.inf for fit in fits]
        best = int(np.argmin(deviances))
        return candidates[best], fits[best].variance * self.unit**2

    def template(self, factors: Floats, reference_variance: Floats | float) -> Floats:
        precision = np.ones(len(self.y)) * self.unit**2 / reference_variance
        filtered = self._filtered(factors, precision, self._y)
        W = np.asarray(filtered.W)
        has_sound_gains = filtered.g.min() > 0 and filtered.g.max() <= 1 + 1e-9
        if not (np.isfinite(W).all() and has_sound_gains and (W.max((1, 2)) * precision).max() < 1e13):
            raise ValueError(
                f"Under the discount factors {np.round(factors, 6).tolist()} a variance grows without bound, because "
                "the data do not tell some states apart. Use factors nearer 1, or leave them to the default."
            )
        return W * self.unit**2

    def most_likely(self, W: Floats, groups: Floats) -> Variances:
        return most_likely(
            replace(self.prior, W=W).paths(self.unit, "float64"), pad_rows(self.weights), self._y, groups
        )

    def _users_states(self, states: Floats) -> Floats:
        if not np.isfinite(states).all():
            raise ValueError("The filter overflowed. Check that G is not explosive, and that C0 and W suit y's units.")
        return self.prior_states + self.unit * states[: len(self.y)]

    def smoothed_states(self, W: Floats, variance: float) -> Floats:
        """Given the noise's ``variance``, in the squared unit."""
        model = replace(self.prior, W=W).paths(self.unit, "float64")
        return self._users_states(np.asarray(_smoothed(model, pad_rows(self.weights / variance), self._y[None]))[0])

    def smooth(self, W: Floats) -> Smoothed:
        model = replace(self.prior, W=W).paths(self.unit, "float64")
        rows = len(self.y)
        count = self.observed.sum()
        # Smoothing random signs estimates the smoother's trace, which is its degrees of freedom.
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, rows)) * self.observed
        series = np.vstack([self._y, pad_rows(probes)])
        variance = 1.0
        for _ in range(_VARIANCE_STEPS):
            states = np.asarray(_smoothed(model, pad_rows(self.weights / variance), series))[:, :rows]
            values = np.einsum("ktd,td->kt", states, np.broadcast_to(self.prior.f, states.shape[1:]))
            fitted, smoothed_probes = values[0], values[1:]
            parameters = float(np.clip(np.sum(probes * smoothed_probes) / _PROBES, 1, 0.6 * count))
            variance = max(self.weights @ (self._y[:rows] - fitted) ** 2 / (count - parameters), 1e-4)
        return Smoothed(states=self._users_states(states[0]), parameters=parameters)
