"""The guide of a state path: its prior, times Gaussian sites. FFBS draws from it, with gains that are computed once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.sites import Sites
from rqr_jax.kernels.dynamic.paths import Paths
from rqr_jax.kernels.guided import Excess, guided_move
from rqr_jax.statespace.gains import Gains
from rqr_jax.statespace.smoother import Smoothed, correction, smoothed_values


def for_each(function: Callable, like: Array) -> Callable:
    """``function`` of one path, for as many as there are values ``like`` these: (times,) or (paths, times)."""
    return jax.vmap(function) if like.ndim == 2 else function


class _Blend(NamedTuple):
    """A path whose shocks are ``kept`` times the old ones, ``fresh`` times new ones, and the smoother's correction.

    A trajectory carries this, which is much smaller than the shocks, and makes them once at its end.
    """

    smoothed: Smoothed
    kept: Scalar
    fresh: Scalar

    @classmethod
    def of(cls, smoothed: Smoothed, kept: float = 0.0, fresh: float = 0.0) -> "_Blend":
        dtype = smoothed.values.dtype
        return cls(smoothed=smoothed, kept=jnp.asarray(kept, dtype), fresh=jnp.asarray(fresh, dtype))


class PathMove(NamedTuple):
    """The new shocks are ``kept`` times the old ones, plus those ``added``."""

    values: Array
    kept: Scalar
    added: Array
    acceptance: Scalar


class PathGuide(NamedTuple):
    """A path's law given Gaussian observations ``anchor`` of this ``precision``. ``offsets`` has mean zero.

    Observations (paths, times) make it the guide of several paths with one prior.
    """

    offsets: Paths
    gains: Gains
    precision: Array
    anchor: Array
    centre: _Blend

    @classmethod
    def of(cls, paths: Paths, gains: Gains, anchor: Array, precision: Array) -> "PathGuide":
        centre = for_each(partial(smoothed_values, paths.system), anchor)(gains, Sites.observing(anchor, precision))
        offsets = paths._replace(system=replace(paths.system, m0=jnp.zeros_like(paths.system.m0)))
        return cls(offsets=offsets, gains=gains, precision=precision, anchor=anchor, centre=_Blend.of(centre))

    def values(self, point: _Blend) -> Array:
        return point.smoothed.values

    def _smoothed(self, force: Array, shocks: Array | None) -> Smoothed:
        sites = Sites(precision=self.precision, information=force)
        return for_each(partial(smoothed_values, self.offsets.system), force)(self.gains, sites, shocks)

    def shift(self, force: Array) -> _Blend:
        return _Blend.of(self._smoothed(force, None))

    @property
    def variance(self) -> Array:
        """Roughly, of each value: smoothing halves the filter's."""
        return jnp.abs(for_each(self.offsets.system.values, self.anchor)(self.gains.k) * self.gains.g) / 2

    def excess(self, energies: Callable[[Array], Array], slopes: Callable[[Array, Scalar], Array]) -> Excess:
        """Over the guide's sites, of a loss with these terms and this gradient."""

        def excess_energies(values: Array) -> Array:
            return jnp.append(energies(values), -self.precision * (values - self.anchor) ** 2 / 2)

        def excess_slopes(values: Array, step_size: Scalar) -> Array:
            return slopes(values, step_size) - self.precision * (values - self.anchor)

        return Excess(energies=excess_energies, slopes=excess_slopes)

    def move(self, key: PRNGKeyArray, values: Array, step_size: Scalar, excess: Excess) -> PathMove:
        """A `guided_move` from the path that has these ``values``."""
        velocity_key, move_key = jax.random.split(key)
        keys = jax.random.split(velocity_key, len(values)) if values.ndim == 2 else velocity_key
        shocks, noise = for_each(self.offsets.perturbation, values)(keys, self.precision)
        velocity = _Blend.of(self._smoothed(noise, shocks), fresh=1.0)
        start = _Blend.of(Smoothed(values=values, innovations=jnp.zeros_like(values)), kept=1.0)
        end, acceptance = guided_move(move_key, self, start, velocity, step_size, excess)
        correct = for_each(partial(correction, self.offsets.system), values)
        added = end.fresh * shocks + correct(self.gains, self.precision, end.smoothed.innovations)
        return PathMove(values=end.smoothed.values, kept=end.kept, added=added, acceptance=acceptance)
