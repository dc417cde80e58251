"""The components of a state-space model, which add.

Each gives ``ηₜ = fₜᵀθₜ`` and ``θₜ = Gₜθₜ₋₁ + N(0, Wₜ)``, with ``θ₀ ~ N(m0, C0)`` at time 0, one step before the
first row. A component's ``m0`` is a number or a vector, and its ``C0`` a number, a vector of variances or a
matrix. Left out, they follow the data's scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import as_covariance, as_finite, as_positive, check_count, column_names, one_or_each
from rqr_jax.storage.records import storable

MOST_STATES = 500


@storable("model-part")
@dataclass(frozen=True)
class Part:
    """One term of a sum, with the name and size of each component in it.

    ``f`` and ``G`` have a leading time axis, of length 1 if they are constant.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    f: Floats
    G: Floats
    m0: Floats | None
    C0: Floats | None
    noisy: Mask  # The states that get noise by default.
    state_names: tuple[str, ...]
    has_named_columns: bool = False

    @property
    def is_constant(self) -> Mask:
        return np.asarray(np.ptp(self.f, axis=0) == 0)

    def variance_groups(self) -> Floats:
        """(groups, states), with 1 for the states that share a variance by default."""
        if self.names[0] == "trend":
            return np.eye(len(self.noisy))
        if self.names[0] == "regression":
            is_used = self.f.any(0)
            groups = np.array([self.is_constant & is_used, ~self.is_constant], float)
            return groups[groups.any(1)]
        return np.repeat(np.eye(len(self.sizes)), self.sizes, axis=1) * self.noisy

    def design(self, rows: int) -> Floats | None:
        """``fₜᵀGᵗ``, if the part with no noise is a regression from which to take a default prior."""
        if self.names[0] not in ("trend", "seasonal", "regression"):
            return None
        if self.names[0] == "regression":
            return self.f
        power = self.G[0]
        design = self.f @ power
        while len(design) < rows:
            design = np.vstack([design, design @ power])
            power = power @ power
        return design[:rows]


def _check_states(count: int) -> int:
    if count > MOST_STATES:
        raise ValueError(f"The model has {count:,} states, and the limit is {MOST_STATES}.")
    return count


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


def numbered(names: Sequence[str]) -> tuple[str, ...]:
    """A repeated name is numbered: seasonal, seasonal 2."""
    return tuple(name + (f" {n + 1}" if (n := names[:i].count(name)) else "") for i, name in enumerate(names))


class Components:
    """A sum of components."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        self.sizes = tuple(size for part in parts for size in part.sizes)
        _check_states(sum(self.sizes))

    def __add__(self, other: "Components") -> "Components":
        return Components(*self.parts, *other.parts) if isinstance(other, Components) else NotImplemented

    @property
    def names(self) -> tuple[str, ...]:
        """One per component."""
        return numbered([name for part in self.parts for name in part.names])

    @property
    def state_names(self) -> tuple[str, ...]:
        return numbered([name for part in self.parts for name in part.state_names])

    @property
    def covariate_names(self) -> tuple[str, ...] | None:
        """The columns of the regressions, if they all came with names."""
        regressions = [part for part in self.parts if part.names[0] == "regression"]
        if not all(part.has_named_columns for part in regressions):
            return None
        return tuple(name for part in regressions for name in part.state_names)

    def variance_groups(self) -> Floats:
        return scipy.linalg.block_diag(*(part.variance_groups() for part in self.parts))

    def centred(self) -> tuple["Components", Floats | None]:
        """The model with each covariate's mean moved into the level, and the matrix that gives the states back.

        Otherwise a coefficient that drifts would move the level too, the more the further its covariate is from zero.
        The level is a trend's or a column of ones, and stays as it is if the user gave its prior.
        """
        levels = []
        means = []
        for part in self.parts:
            is_open = part.names[0] in ("trend", "regression") and part.m0 is None and part.C0 is None
            levels.append(part.f[0] * part.is_constant * is_open)
            means.append(part.f.mean(0) * ~part.is_constant * (part.names[0] == "regression"))
        level = np.concatenate(levels)
        moved = np.concatenate(means)
        if not (level.any() and moved.any()):
            return self, None
        to_states = np.eye(len(level))
        first = np.flatnonzero(level)[0]
        to_states[first] -= moved / level[first]
        return Components(
            *(replace(part, f=part.f - mean) for part, mean in zip(self.parts, means, strict=True))
        ), to_states

    def matrices(self, rows: int) -> tuple[Floats, Floats]:
        """The stacked ``f`` and block-diagonal ``G``, each with a time axis of length 1 or ``rows``."""
        for part in self.parts:
            for length in {len(part.f), len(part.G)} - {1, rows}:
                raise ValueError(f"The {part.names[0]} component has {length} rows and y has {rows}; they must match.")
        times = max(len(part.f) for part in self.parts)
        f = np.hstack([np.broadcast_to(part.f, (times, part.f.shape[1])) for part in self.parts])
        return f, scipy.linalg.block_diag(*(part.G for part in self.parts))

    def __repr__(self) -> str:
        return " + ".join(f"{name}[{size}]" for name, size in zip(self.names, self.sizes, strict=True))


class Trend(Components):
    """A polynomial trend: order 1 is a level, order 2 adds a slope, and so on.

    >>> Trend(order=2) + Seasonal(period=12, harmonics=2)
    trend[2] + seasonal[4]
    """

    def __init__(self, order: int = 1, *, m0: ArrayLike | None = None, C0: ArrayLike | None = None) -> None:
        order = _check_states(check_count("order", order))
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
            given = range(1, _check_states(check_count("harmonics", given)) + 1)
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
        part = _part("regression", names, f, np.eye(_check_states(f.shape[1])), m0, C0)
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
        G = np.vstack([phi, np.eye(_check_states(len(phi)))[:-1]])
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
        size = _check_states(f.shape[-1])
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
