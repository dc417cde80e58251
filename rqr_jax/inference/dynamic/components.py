"""The components of a state-space model, which add.

Each gives ``ηₜ = fₜᵀθₜ`` and ``θₜ = Gₜθₜ₋₁ + N(0, Wₜ)``, with ``θ₀ ~ N(m0, C0)`` at time 0, one step before the
first row. A component's ``m0`` is a number or a vector, and its ``C0`` a number, a vector of variances or a
matrix. Left out, they follow the data's scale.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import as_covariance, as_finite, as_positive, check_count, column_names, one_or_each
from rqr_jax.inference.dynamic.model import Components, Part, check_states


def _part(
    name: str,
    state_names: Sequence[str],
    f: Floats,
    G: Floats,
    m0: ArrayLike | None,
    C0: ArrayLike | None,
    noisy: Mask | bool = True,
) -> Part:
    size = len(G)
    return Part(
        names=(name,),
        sizes=(size,),
        f=np.atleast_2d(f),
        G=G[None],
        m0=None if m0 is None else one_or_each("m0", as_finite("m0", m0), size, "state"),
        C0=None if C0 is None else as_covariance("C0", C0, size),
        noisy=np.broadcast_to(noisy, size),
        state_names=tuple(state_names),
    )


class Trend(Components):
    """A polynomial trend: order 1 is a level, order 2 adds a slope, and so on.

    >>> Trend(order=2) + Seasonal(period=12, harmonics=2)
    trend[2] + seasonal[4]
    """

    def __init__(self, order: int = 1, *, m0: ArrayLike | None = None, C0: ArrayLike | None = None) -> None:
        order = check_states(check_count("order", order))
        names = ["level", "slope", *(f"difference {degree}" for degree in range(2, order))][:order]
        super().__init__(_part("trend", names, np.eye(order)[0], np.eye(order) + np.eye(order, k=1), m0, C0))


class Seasonal(Components):
    """Fourier terms for any ``period``, whole or not: two states for each harmonic, or one at half the period.

    ``harmonics`` is a count, or a list of them. By default there are three, or as many as the period has.

    >>> Seasonal(7) + Seasonal(365.25, harmonics=[1, 2])
    seasonal[6] + seasonal 2[4]
    """

    def __init__(
        self,
        period: float,
        harmonics: int | Sequence[int] | None = None,
        *,
        m0: ArrayLike | None = None,
        C0: ArrayLike | None = None,
    ) -> None:
        if as_positive("period", period).ndim or period < 2:
            raise ValueError(f"period must be a number of at least 2 rows; got {period!r}.")
        most = math.floor(period / 2)
        given = min(3, most) if harmonics is None else harmonics
        if np.ndim(given) == 0:
            given = range(1, check_states(check_count("harmonics", given)) + 1)
        chosen = [check_count("harmonics", harmonic) for harmonic in np.asarray(given, object)]
        if not chosen or max(chosen) > most or len(set(chosen)) < len(chosen):
            raise ValueError(f"Period {period:g} has harmonics 1 to {most}, each used once; got {harmonics!r}.")
        turns = []
        names = []
        for harmonic in chosen:
            angle = 2 * math.pi * harmonic / period
            cos, sin = math.cos(angle), math.sin(angle)
            turns.append(np.array([[-1.0]] if 2 * harmonic == period else [[cos, sin], [-sin, cos]]))
            names += [f"{wave}({harmonic}/{period:g})" for wave in ("cos", "sin")[: len(turns[-1])]]
        f = np.concatenate([np.eye(len(turn))[0] for turn in turns])
        super().__init__(_part("seasonal", names, f, scipy.linalg.block_diag(*turns), m0, C0))


class Regression(Components):
    """Coefficients that may drift, on covariates ``X`` shaped (rows,) or (rows, columns).

    A frame's columns name the coefficients.

    >>> Trend() + Regression(np.ones((100, 3)))
    trend[1] + regression[3]
    """

    def __init__(self, X: ArrayLike, *, m0: ArrayLike | None = None, C0: ArrayLike | None = None) -> None:
        f = as_finite("X", X)
        if f.ndim not in (1, 2) or len(f) < 2 or f.size == 0:
            raise ValueError(f"X must have shape (rows,) or (rows, columns); got {f.shape}.")
        f = f.reshape(len(f), -1)
        columns = column_names(X)
        lone_name = getattr(X, "name", None)
        names = columns or ([str(lone_name)] if lone_name else [f"x{column}" for column in range(f.shape[1])])
        part = _part("regression", names, f, np.eye(check_states(f.shape[1])), m0, C0)
        super().__init__(replace(part, has_named_columns=bool(columns or lone_name)))


class Autoregressive(Components):
    """``xₜ = φ₁xₜ₋₁ + … + φₚxₜ₋ₚ + noise`` for given ``coefficients`` φ. The states are x and its lags.

    >>> Autoregressive([0.6, 0.2])
    autoregressive[2]
    """

    def __init__(self, coefficients: ArrayLike, *, m0: ArrayLike | None = None, C0: ArrayLike | None = None) -> None:
        phi = np.atleast_1d(as_finite("coefficients", coefficients))
        if phi.ndim != 1 or phi.size == 0:
            raise ValueError(f"coefficients must have shape (lags,); got {phi.shape}.")
        G = np.vstack([phi, np.eye(check_states(len(phi)))[:-1]])
        if (growth := np.abs(np.linalg.eigvals(G)).max()) > 1 + 1e-4:
            raise ValueError(f"coefficients {phi.tolist()} are explosive: the path grows by {growth:.4g} a step.")
        first = np.eye(len(phi))[0]
        names = ["autoregressive", *(f"autoregressive lag {lag}" for lag in range(1, len(phi)))]
        super().__init__(_part("autoregressive", names, first, G, m0, C0, noisy=first > 0))


class StateSpace(Components):
    """A model spelled out: ``f`` is ([rows,] states) and ``G`` is ([rows,] states, states).

    ``component_sizes`` splits the states into components, each with its own discount or learned scale.

    >>> StateSpace([1, 1], np.diag([1.0, 0.5]), m0=0, C0=4, component_sizes=[1, 1])
    component[1] + component 2[1]
    """

    def __init__(
        self,
        f: ArrayLike,
        G: ArrayLike,
        m0: ArrayLike,
        C0: ArrayLike,
        component_sizes: Sequence[int] | None = None,
        *,
        state_names: Sequence[str] | None = None,
    ) -> None:
        f = as_finite("f", f)
        G = as_finite("G", G)
        if f.ndim not in (1, 2) or f.size == 0:
            raise ValueError(f"f must have shape (states,) or (rows, states); got {f.shape}.")
        size = check_states(f.shape[-1])
        if G.ndim not in (2, 3) or G.shape[-2:] != (size, size):
            raise ValueError(f"G must have shape ({size}, {size}) or (rows, {size}, {size}); got {G.shape}.")
        sizes = (size,) if component_sizes is None else tuple(check_count("a size", n) for n in component_sizes)
        if sum(sizes) != size:
            raise ValueError(f"component_sizes must add up to the {size} states; got {list(sizes)}.")
        names = (
            tuple(f"state {state}" for state in range(size)) if state_names is None else tuple(map(str, state_names))
        )
        if len(names) != size:
            raise ValueError(f"state_names must name the {size} states; got {state_names!r}.")
        part = Part(
            names=("component",) * len(sizes),
            sizes=sizes,
            f=f.reshape(-1, size),
            G=G.reshape(-1, size, size),
            m0=one_or_each("m0", as_finite("m0", m0), size, "state"),
            C0=as_covariance("C0", C0, size),
            noisy=np.ones(size, bool),
            state_names=names,
        )
        super().__init__(part)
