"""The covariance half of the forward filter on sites. One form covers tilt, gaps and ``y`` on the other root.

R = GCGᵀ + W,   k = Rf,   g = 1/(1 + p·fᵀk),   C = R − p·g·kkᵀ
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rqr_jax.core.arrays import PerRow
from rqr_jax.runtime.lapack import one_matrix_at_a_time
from rqr_jax.statespace.matrices import at
from rqr_jax.statespace.scans import serial_scan, total
from rqr_jax.statespace.system import States, System

Square = Float[Array, "states states"]


class Gains(NamedTuple):
    k: States
    g: PerRow


def _observe(R: Square, f: Array, precision: Array, compact: bool = False) -> tuple[Square, Gains]:
    k = total(R * f[:, None], compact)
    g = 1 / (1 + precision * total(f * k, compact))
    # Written so that round-off leaves C symmetric.
    return R - (precision * g) * (k[:, None] * k[None, :]), Gains(k=k, g=g)


def _carried(system: System, time: Array, C: Square) -> Square:
    """``GCGᵀ``."""
    return system.G.apply(time, system.G.apply(time, C), axis=1)


def _predicted(system: System, time: Array, C: Square) -> Square:
    return _carried(system, time, C) + system.scales[:, None] * at(system.W, time)


def _serial_gains(system: System, precision: PerRow) -> Gains:
    def step(R: Square, item: tuple[Array, Array, Array]) -> tuple[Square, Gains]:
        next_time, f, precision = item
        C, gains = _observe(R, f, precision, system.compact)
        return _predicted(system, next_time, C), gains

    times = system.times
    first = _predicted(system, times[0], system.C0)
    _, gains = serial_scan(step, first, (jnp.roll(times, -1), system.f, precision), compact=system.compact)
    return gains


class _Stretch(NamedTuple):
    """A stretch of time, given the state ``x`` before it.

    Its last state has mean ``Ax`` plus a constant and covariance ``C``, and its sites add the precision ``J`` to ``x``.
    """

    A: Square
    C: Square
    J: Square

    def then(self, later: "_Stretch") -> "_Stretch":
        identity = jnp.eye(self.A.shape[-1], dtype=self.A.dtype)
        solve = jax.vmap(one_matrix_at_a_time(jnp.linalg.solve))
        updated = solve(identity[None] + self.C @ later.J, jnp.concatenate([self.A, self.C], -1))
        A, C = jnp.split(updated, 2, -1)
        return _Stretch(A=later.A @ A, C=later.A @ C @ later.A.mT + later.C, J=self.A.mT @ later.J @ A + self.J)


def _parallel_gains(system: System, precision: PerRow) -> Gains:
    """Särkkä and García-Fernández's associative filter, on sites."""
    identity = jnp.eye(len(system.m0), dtype=precision.dtype)
    C0 = system.C0

    def one_step(time: Array, f: Array, precision: Array) -> _Stretch:
        C, gains = _observe(_predicted(system, time, jnp.where(time == 0, C0, 0)), f, precision)
        seen = system.G.apply_transposed(time, f)
        A = system.G.apply(time, identity) - precision * gains.g * jnp.outer(gains.k, seen)
        return _Stretch(A=A, C=C, J=precision * gains.g * jnp.outer(seen, seen))

    filtered = jax.lax.associative_scan(_Stretch.then, jax.vmap(one_step)(system.times, system.f, precision)).C
    R = jax.vmap(partial(_predicted, system))(system.times, jnp.concatenate([C0[None], filtered[:-1]]))
    _, gains = jax.vmap(_observe)(R, system.f, precision)
    return gains


def filter_gains(system: System, precision: PerRow) -> Gains:
    return (_parallel_gains if system.parallel else _serial_gains)(system, precision)


def discounted_gains(
    system: System, precision: PerRow, factors: Float[Array, " components"], live: PerRow
) -> tuple[Gains, Float[Array, "rows states states"]]:
    """The filter in which ``W`` is each diagonal block of ``GCGᵀ`` times ``(1 − γ)/γ``, and those ``W``.

    Where ``live`` is 0, ``W`` is zero, so that padding cannot overflow.
    """
    inflation = (system.membership.T * (1 / factors - 1)[None]) @ system.membership

    def step(C: Square, item: tuple[Array, Array, Array, Array]) -> tuple[Square, tuple[Gains, Square]]:
        time, f, precision, live = item
        P = _carried(system, time, C)
        # A discount inflates any asymmetry that round-off leaves, and no observation removes it.
        P = (P + P.T) / 2
        W = live * inflation * P
        C, gains = _observe(P + W, f, precision, system.compact)
        return C, (gains, W)

    _, (gains, W) = serial_scan(step, system.C0, (system.times, system.f, precision, live), compact=system.compact)
    return gains, W
