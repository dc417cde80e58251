"""A state-space model as a sum of parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats, Mask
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


def check_states(count: int) -> int:
    if count > MOST_STATES:
        raise ValueError(f"The model has {count:,} states, and the limit is {MOST_STATES}.")
    return count


def _numbered(names: Sequence[str]) -> tuple[str, ...]:
    """A repeated name is numbered: seasonal, seasonal 2."""
    return tuple(name + (f" {n + 1}" if (n := names[:i].count(name)) else "") for i, name in enumerate(names))


class Components:
    """A sum of components."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        self.sizes = tuple(size for part in parts for size in part.sizes)
        check_states(sum(self.sizes))

    def __add__(self, other: "Components") -> "Components":
        return Components(*self.parts, *other.parts) if isinstance(other, Components) else NotImplemented

    @property
    def names(self) -> tuple[str, ...]:
        """One per component."""
        return _numbered([name for part in self.parts for name in part.names])

    @property
    def state_names(self) -> tuple[str, ...]:
        return _numbered([name for part in self.parts for name in part.state_names])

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
