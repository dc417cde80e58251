"""Dynamic roots: a state-space prior for each root, and the law of its path given sites."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, PRNGKeyArray

from rqr_jax.core.arrays import BothRoots, NumpyOrJax, PerRow
from rqr_jax.core.latent import standard_normal
from rqr_jax.core.sites import Sites
from rqr_jax.core.target import GammaLaw, Target
from rqr_jax.runtime.compiling import is_traced
from rqr_jax.runtime.devices import platform
from rqr_jax.statespace.gains import Gains, discounted_gains, filter_gains
from rqr_jax.statespace.matrices import Matrices, semidefinite_factor
from rqr_jax.statespace.smoother import smooth
from rqr_jax.statespace.system import Shocks, States, System

Scales = Float[Array, " components"]

_PARALLEL_FROM_ROWS = 256
_factors = jax.jit(jax.vmap(semidefinite_factor))


class Path(NamedTuple):
    """One root's path. Only an adaptive discount has a ``last_W``, which differs from draw to draw."""

    shocks: Shocks | None  # None where nothing reads them.
    states: States
    last_W: Float[Array, "states states"] | None = None


class Paths(NamedTuple):
    """The prior that each root has. See `make_paths`."""

    system: System
    live: PerRow
    scale_prior: GammaLaw | None
    discounts: Scales | None

    @property
    def last_time(self) -> Array:
        return jnp.count_nonzero(self.live) - 1

    def values(self, path: Path) -> PerRow:
        return self.system.values(path.states)

    def with_scales(self, scales: Scales | None) -> "Paths":
        if scales is None:
            return self
        return self._replace(system=replace(self.system, scales=scales @ self.system.membership))

    def starting_scales(self) -> Scales | None:
        prior = self.scale_prior
        return None if prior is None else jnp.divide(prior.rate, prior.shape + 1)

    def _filter(self, precision: PerRow) -> tuple[System, Gains, Array | None]:
        if self.discounts is None:
            return self.system, filter_gains(self.system, precision), None
        gains, W = discounted_gains(self.system, precision, self.discounts, self.live)
        return replace(self.system, noise=Matrices(_factors(W))), gains, W[self.last_time]

    def perturbation(self, key: PRNGKeyArray, precision: PerRow) -> tuple[Shocks, PerRow]:
        """The shocks, and the noise on the sites' information, under which the smoothed mean is a draw."""
        rows, states = self.system.f.shape
        prior_key, site_key = jax.random.split(key)
        # Drawn flat, so that the generator vectorizes. The condition always holds: it is what stops XLA
        # from running the generator again for each use of the shocks.
        flat = standard_normal(prior_key, jnp.zeros((rows + 1) * states, self.system.f.dtype))
        shocks = jax.lax.cond(self.live[0] > 0, lambda x: x, jnp.zeros_like, flat)
        return shocks.reshape(rows + 1, states), jnp.sqrt(precision) * standard_normal(site_key, precision)

    def solve(self, sites: Sites, key: PRNGKeyArray | None = None) -> Path:
        """The mean of the path given the sites, or with a ``key`` an exact draw of it."""
        system, gains, last_W = self._filter(sites.precision)
        if key is None:
            shocks = jnp.zeros((len(system.f) + 1, len(system.m0)), system.f.dtype)
        else:
            shocks, noise = self.perturbation(key, sites.precision)
            sites = sites._replace(information=sites.information + noise)
        shocks = smooth(system, gains, sites, shocks)
        return Path(shocks=shocks, states=system.states(shocks), last_W=last_W)

    def through(self, position: ArrayLike, target: Target) -> Path:
        """Both roots' paths, stacked: the ones nearest to the values ``position`` that the prior allows."""
        roots = checked_values(self, position, target)
        return jax.vmap(lambda values: self.solve(Sites.observing(values, target.rate)))(roots)


def checked_values(model: Paths, position: ArrayLike, target: Target) -> BothRoots:
    position = jnp.asarray(position, model.live.dtype)
    rows = len(model.live)
    if position.shape != (2, rows) or target.y.shape != (rows,):
        raise ValueError(
            f"With {rows} rows, y must have shape ({rows},) and position (2, {rows}); got {target.y.shape} "
            f"and {position.shape}."
        )
    return position


def _by_time(name: str, given: ArrayLike, shape: tuple[int, ...], rows: int, dtype: DTypeLike) -> NumpyOrJax:
    """With a leading time axis, of length 1 if the values are constant."""
    values = jnp.asarray(given, dtype) if is_traced(given) else np.asarray(given, dtype)
    if values.shape not in (shape, (1, *shape), (rows, *shape)):
        raise ValueError(f"{name} must have shape {shape} or {(rows, *shape)}; got {values.shape}.")
    return values.reshape(-1, *shape)


def make_paths(
    rows: int,
    f: ArrayLike,
    G: ArrayLike,
    m0: ArrayLike,
    C0: ArrayLike,
    W: ArrayLike,
    *,
    component_sizes: tuple[int, ...] | None = None,
    scale_prior: tuple[ArrayLike, ArrayLike] | None = None,
    discounts: ArrayLike | None = None,
    length: ArrayLike | None = None,
    parallel: bool | None = None,
) -> Paths:
    """Prepare ``ηₜ = fₜᵀθₜ``, ``θₜ = Gₜθₜ₋₁ + N(0, Wₜ)``, ``θ₀ ~ N(m0, C0)`` for ``rows`` times.

    ``f``, ``G`` and ``W`` may have a leading time axis. Call this outside ``jit``, so that it can see the
    zeros of ``G``.

    Args:
        scale_prior: inverse-gamma ``(shape, rate)``, one per component, of learned factors on the blocks of ``W``.
        discounts: one per component, to recompute ``W`` in each filter. That recursion has no exact target.
        length: how many of the rows are not padding.
        parallel: whether to filter in logarithmic depth. By default, for long series on an accelerator.
    """
    dtype = jnp.result_type(*(x.dtype if hasattr(x, "dtype") else float for x in (f, G, m0, C0, W)), 1.0)
    states = np.shape(m0)[0]
    f = _by_time("f", f, (states,), rows, dtype)
    G = _by_time("G", G, (states, states), rows, dtype)
    W = _by_time("W", W, (states, states), rows, dtype)
    C0 = _by_time("C0", C0, (states, states), rows, dtype)
    sizes = tuple(component_sizes or (states,))
    if sum(sizes) != states:
        raise ValueError(f"component_sizes must add up to the {states} states; got {sizes}.")
    if parallel is None:
        parallel = platform() != "cpu" and rows >= _PARALLEL_FROM_ROWS

    def each_component(values: ArrayLike) -> Scales:
        return jnp.asarray(values * np.ones(len(sizes), dtype), dtype)

    system = System(
        f=jnp.asarray(f + np.zeros((rows, states), dtype)),
        G=Matrices.of(G),
        W=jnp.asarray(W),
        noise=Matrices.of(_factors(W)),
        scales=jnp.asarray(np.ones(states, dtype)),
        m0=jnp.asarray(m0, dtype),
        start_factor=_factors(C0)[0],
        component_sizes=sizes,
        parallel=parallel,
    )
    return Paths(
        system=system,
        live=jnp.asarray(np.arange(rows) < (rows if length is None else length), dtype),
        scale_prior=None if scale_prior is None else GammaLaw(*map(each_component, scale_prior)),
        discounts=None if discounts is None else each_component(discounts),
    )
