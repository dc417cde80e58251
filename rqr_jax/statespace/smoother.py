"""Forward filtering and backward sampling with no factorization, so ``W`` may be singular.

Perturb the prior by its own shocks and each site's information by ``√p·N(0, 1)``. The smoothed mean of that
run is an exact draw of the path; with no perturbation it is the mean.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rqr_jax.core.arrays import PerRow
from rqr_jax.core.sites import Sites
from rqr_jax.statespace.gains import Gains
from rqr_jax.statespace.scans import total
from rqr_jax.statespace.system import Shocks, States, System


class Smoothed(NamedTuple):
    """The smoothed path's ``values``, and the `innovations` from which `correction` gives its shocks."""

    values: PerRow
    innovations: PerRow


def _forward(system: System, gains: Gains, sites: Sites, shocks: Shocks | None) -> tuple[PerRow, PerRow]:
    """``z`` and ``fᵀa``."""

    def forward(m: Array, item: tuple[Array, tuple[Array | None, Array, Gains, Sites]]) -> tuple[Array, tuple]:
        time, (increment, f, gain, site) = item
        a = system.G.apply(time, m) if increment is None else system.G.apply(time, m) + increment
        predicted = total(f * a, system.compact)
        z = gain.g * (site.information - site.precision * predicted)
        return a + gain.k * z, (z, predicted)

    start, increments = (system.m0, None) if shocks is None else system.unpack(shocks)
    _, outputs = system.scan(forward, start, (increments, system.f, gains, sites))
    return outputs


def _backward(system: System, gains: Gains, precision: PerRow, z: PerRow) -> tuple[Array, tuple[States, PerRow]]:
    """The last ``b``, and each time's ``r`` and ``kᵀb``."""

    def backward(b: Array, item: tuple[Array, tuple[Array, Array, Array, Array]]) -> tuple[Array, tuple]:
        time, (f, k, shrink, z) = item
        from_later = total(k * b, system.compact)
        r = b + f * (z - shrink * from_later)
        return system.G.apply_transposed(time, r), (r, from_later)

    return system.scan(backward, jnp.zeros_like(system.m0), (system.f, gains.k, precision * gains.g, z), reverse=True)


def innovations(system: System, gains: Gains, sites: Sites, shocks: Shocks | None = None) -> PerRow:
    """``z = g·(h − p·fᵀa)`` from the forward pass, in which ``m = a + k·z``."""
    z, _ = _forward(system, gains, sites, shocks)
    return z


def correction(system: System, gains: Gains, precision: PerRow, z: PerRow) -> Shocks:
    """What smoothing adds to the shocks. It is linear in the innovations ``z``."""
    b, (r, _) = _backward(system, gains, precision, z)
    later = system.noise.apply_each(jnp.sqrt(system.scales)[None] * r, transposed=True)
    return jnp.concatenate([(b @ system.start_factor)[None], later])


def smooth(system: System, gains: Gains, sites: Sites, shocks: Shocks) -> Shocks:
    """The shocks of the smoothed path, when the prior is centred on ``shocks``."""
    return shocks + correction(system, gains, sites.precision, innovations(system, gains, sites, shocks))


def smoothed_values(system: System, gains: Gains, sites: Sites, shocks: Shocks | None = None) -> Smoothed:
    """``fᵀa + kᵀr``, which needs neither the states nor a third pass."""
    z, predicted = _forward(system, gains, sites, shocks)
    _, (_, from_later) = _backward(system, gains, sites.precision, z)
    return Smoothed(values=predicted + system.values(gains.k) * z + gains.g * from_later, innovations=z)
