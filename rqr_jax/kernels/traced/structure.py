"""Whether Gibbs can draw a model's marked sites exactly, and if not, why.

Linearity is read from the traced model: a derivative is constant if no operation that it needs reads the point at
which it was taken. Numbers then rule out steps, whose derivative is zero too.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import PyTree

from rqr_jax.kernels.traced.reading import ModelCall, Reading, SiteValues, read
from rqr_jax.kernels.traced.sites import BlockSites
from rqr_jax.runtime.compiling import jit_quickly
from rqr_jax.runtime.devices import on_float64_device
from rqr_jax.storage.records import storable

MOST_COEFFICIENTS = 2000
MOST_DESIGN_VALUES = 50_000_000
_TOLERANCE = 1e-7
# Standard normal sites stay well within this.
_PROBE_SD = 10.0


class NotDrawableError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Gibbs cannot draw this model exactly: {reason}. Use NUTS.")


@storable("gibbs-blocks")
class Blocks(NamedTuple):
    """The sites that Gibbs draws. In the ``reversed_pairs``, the first of two paths is that of the second root."""

    linear: tuple[str, ...]
    paths: tuple[str, ...]
    reversed_pairs: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.linear + self.paths


class Effects(NamedTuple):
    """What the roots must be linear in: the linear sites, and the values of the paths."""

    linear: SiteValues
    paths: SiteValues

    @classmethod
    def zeros(cls, sites: BlockSites | Blocks, like: SiteValues) -> "Effects":
        def blank_path(shocks: Array) -> Array:
            *leading, rows, _ = shocks.shape
            return jnp.zeros((*leading, rows - 1), shocks.dtype)

        return cls(
            linear={name: jnp.zeros_like(like[name]) for name in sites.linear},
            paths={name: blank_path(like[name]) for name in sites.paths},
        )


def depends_on(function: Callable[..., PyTree], argument: PyTree, *others: PyTree) -> bool:
    """Whether the result needs the first argument."""
    jaxpr = jax.make_jaxpr(function)(argument, *others).jaxpr
    _, is_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return any(is_used[: len(jax.tree.leaves(argument))])


def _is_linear(function: Callable[[PyTree], PyTree], point: PyTree) -> bool:
    return not depends_on(lambda at, along: jax.jvp(function, (at,), (along,))[1], point, point)


def _distance(found: Array, expected: Array) -> Array:
    return jnp.abs(found - expected).max() / (jnp.abs(expected).max() + 1e-300)


def _is_rowwise(push: Callable[[Array], Array], values: Array, weights: Array) -> Array:
    """Whether each result reads only one of the values, so that ``pushᵀ·diag(weights)·push`` is diagonal."""
    pull = jax.linear_transpose(push, values)
    (diagonal,) = pull(weights * push(jnp.ones_like(values)))
    (product,) = pull(weights * push(values))
    return _distance(product, diagonal * values) < _TOLERANCE


class _PathProbe(NamedTuple):
    has_plain_prior: Array
    is_rowwise: Array
    reach: Array  # (paths, 2): how far each path moves each root.


class _Probes:
    """A model's readings at random values of every site."""

    def __init__(self, call: ModelCall, sites: BlockSites, start: SiteValues) -> None:
        self._rng = np.random.default_rng(0)
        self._reading = jax.jit(partial(read, call, unconstrained=True))
        self._values = jax.tree.map(lambda at: at + self._normals(at) / 2, start)
        self.zeros = Effects.zeros(sites, start)
        self.effects = jax.tree.map(lambda at: _PROBE_SD * self._normals(at), self.zeros)

    def _normals(self, like: Array) -> np.ndarray:
        return self._rng.normal(size=like.shape)

    def at(self, effects: Effects) -> Reading:
        return self._reading(self._values | effects.linear, effects.paths)

    def roots(self, effects: Effects) -> Array:
        return self.at(effects).loss.roots

    def has_no_steps(self) -> Array:
        base, push = jax.linearize(self.roots, self.zeros)
        return _distance(base + push(self.effects), self.roots(self.effects)) < _TOLERANCE

    def of_path(self, name: str) -> _PathProbe:
        def roots(values: Array) -> Array:
            return self.roots(self.zeros._replace(paths=self.zeros.paths | {name: values}))

        def energy(shocks: Array) -> Array:
            return self._reading(self._values | {name: shocks}, self.zeros.paths).energy

        values = jnp.asarray(self.effects.paths[name])
        base, push = jax.linearize(roots, self.zeros.paths[name])
        alone = jnp.eye(2)[:, :, None] * values if values.ndim == 2 else values[None]
        return _PathProbe(
            has_plain_prior=_distance(jax.grad(energy)(self._values[name]), self._values[name]) < _TOLERANCE,
            is_rowwise=_is_rowwise(push, values, jnp.exp(self._normals(base))),
            reach=jnp.abs(jax.vmap(push)(alone)).max(-1),
        )


def _check_traced(probes: _Probes) -> None:
    def only(kind: str, name: str, values: Array) -> Effects:
        return probes.effects._replace(**{kind: getattr(probes.effects, kind) | {name: values}})

    def energy(effects: Effects) -> Array:
        return probes.at(effects).energy

    def fixed_parts(effects: Effects) -> PyTree:
        reading = probes.at(effects)
        loss = reading.loss
        return loss.y, loss.coverage, loss.tilt, loss.rate, loss.weights, reading.paths

    effects = probes.effects
    if not _is_linear(probes.roots, effects):
        curved = [
            name
            for kind, sites in effects._asdict().items()
            for name, values in sites.items()
            if not _is_linear(lambda at, kind=kind, name=name: probes.roots(only(kind, name, at)), values)  # type: ignore[misc]
        ]
        which = f"the sites {curved}" if curved else "its blocks' sites, since one block multiplies another"
        raise NotDrawableError(f"the roots are not linear in {which}")
    if depends_on(fixed_parts, effects):
        raise NotDrawableError("the loss's responses, tilt or rate depend on a block's sites")
    if depends_on(lambda paths: energy(effects._replace(paths=paths)), effects.paths):
        raise NotDrawableError("a term other than the loss depends on a state path")
    if not _is_linear(jax.grad(lambda linear: energy(effects._replace(linear=linear))), effects.linear):
        raise NotDrawableError("a term other than the loss depends on a block's sites, and is not Gaussian in them")


def _check_size(probes: _Probes) -> None:
    coefficients = sum(values.size for values in probes.zeros.linear.values())
    rows = jax.eval_shape(probes.roots, probes.zeros).shape[1]
    if coefficients > MOST_COEFFICIENTS or coefficients * rows > MOST_DESIGN_VALUES:
        raise NotDrawableError(
            f"it draws the linear sites jointly, up to {MOST_COEFFICIENTS:,} coefficients and "
            f"{MOST_DESIGN_VALUES:,} coefficients × rows, and here are {coefficients:,} at {rows:,} rows"
        )


def _is_reversed(name: str, probe: _PathProbe) -> bool:
    if not probe.has_plain_prior:
        raise NotDrawableError(f"a handler changes the prior of the state path {name!r}")
    if not probe.is_rowwise:
        raise NotDrawableError(f"a root reads more than one value of the state path {name!r}")
    if len(probe.reach) == 1:
        return False
    if probe.reach.diagonal().any() and probe.reach[::-1].diagonal().any():
        raise NotDrawableError(f"each of the two state paths {name!r} must move a root of its own")
    return bool(probe.reach[::-1].diagonal().any())


def drawable_blocks(call: ModelCall, sites: BlockSites, start: SiteValues) -> Blocks:
    """Raises `NotDrawableError` with the reason. ``start`` has every site's unconstrained value, in NumPy."""
    if not sites.names:
        raise NotDrawableError("it has no linear or state-path site from rqr.zoo")

    def probed() -> tuple[Array, dict[str, _PathProbe]]:
        probes = _Probes(call, sites, jax.tree.map(lambda values: np.asarray(values, float), start))
        _check_size(probes)
        _check_traced(probes)
        return probes.has_no_steps(), {name: probes.of_path(name) for name in sites.paths}

    # Validation masks a density outside its support, which would read as a dependence.
    with numpyro.validation_enabled(False), on_float64_device():
        has_no_steps, paths = jax.device_get(jit_quickly(probed)())
    if not has_no_steps:
        raise NotDrawableError("the roots are not linear in its blocks' sites")
    pairs = tuple(name for name, probe in paths.items() if _is_reversed(name, probe))
    return Blocks(linear=sites.linear, paths=sites.paths, reversed_pairs=pairs)
