"""The guide of a state path: its prior, times Gaussian sites. FFBS draws from it, with gains that are computed once."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.sites import Sites
from rqr_jax.kernels.dynamic.paths import Path, Paths
from rqr_jax.kernels.guided import Excess
from rqr_jax.statespace.gains import Gains


def for_each(function: Callable, like: Array) -> Callable:
    """``function`` of one path, for as many as there are values ``like`` these: (times,) or (paths, times)."""
    return jax.vmap(function) if like.ndim == 2 else function


class PathGuide(NamedTuple):
    """A path's law given Gaussian observations ``anchor`` of this ``precision``. ``offsets`` has mean zero.

    Observations (paths, times) make it the guide of several paths with one prior. Its points have shocks only if its
    ``centre`` has.
    """

    offsets: Paths
    gains: Gains
    precision: Array
    anchor: Array
    centre: Path

    @classmethod
    def of(cls, paths: Paths, gains: Gains, anchor: Array, precision: Array) -> "PathGuide":
        centre = for_each(paths.solve, anchor)(Sites.observing(anchor, precision), None, gains)
        offsets = paths._replace(system=replace(paths.system, m0=jnp.zeros_like(paths.system.m0)))
        return cls(offsets=offsets, gains=gains, precision=precision, anchor=anchor, centre=centre)

    def without_shocks(self) -> "PathGuide":
        return self._replace(centre=self.centre._replace(shocks=None))

    def values(self, point: Path) -> Array:
        return for_each(self.offsets.values, self.anchor)(point)

    def offset(self, force: Array, key: PRNGKeyArray | None = None) -> Path:
        keys = jax.random.split(key, len(force)) if key is not None and force.ndim == 2 else key
        path = for_each(self.offsets.solve, force)(Sites(precision=self.precision, information=force), keys, self.gains)
        return path._replace(shocks=None) if self.centre.shocks is None else path

    @property
    def variance(self) -> Array:
        """Roughly, of each value: smoothing halves the filter's."""
        return jnp.abs(self.values(Path(shocks=None, states=self.gains.k)) * self.gains.g) / 2

    def excess(self, energies: Callable[[Array], Array], slopes: Callable[[Array, Scalar], Array]) -> Excess:
        """Over the guide's sites, of a loss with these terms and this gradient."""

        def excess_energies(values: Array) -> Array:
            return jnp.append(energies(values), -self.precision * (values - self.anchor) ** 2 / 2)

        def excess_slopes(values: Array, step_size: Scalar) -> Array:
            return slopes(values, step_size) - self.precision * (values - self.anchor)

        return Excess(energies=excess_energies, slopes=excess_slopes)
