"""A state-space prior with everything resolved, in the user's units, and its form for the kernels."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rqr_jax import kernels
from rqr_jax.core.arrays import Floats
from rqr_jax.core.target import GammaLaw
from rqr_jax.inference.dynamic.noise_scale import NoisePattern
from rqr_jax.runtime.kernel_arrays import pad_rows, padded_rows
from rqr_jax.storage.records import storable

_MOST_OFFSET = 2


@storable("half-width-prior")
class HalfWidthPrior(NamedTuple):
    """The half-width is ``scale`` (rows,) times a random walk, whose steps have the deviation ``drift·mean``."""

    scale: Floats
    pattern: NoisePattern | None  # The part of the scale that is known for future times too.
    mean: float
    start_sd: float
    drift: float

    def paths(self, unit: float, dtype: str, *, padded: bool, parallel: bool | None) -> kernels.Paths:
        """In multiples of ``unit``."""
        one = np.ones((1, 1), dtype)
        return kernels.make_paths(
            padded_rows(len(self.scale)) if padded else len(self.scale),
            f=(pad_rows(self.scale) if padded else self.scale).astype(dtype)[:, None],
            G=one,
            m0=one[0] * float(self.mean / unit),
            C0=one * float(self.start_sd / unit) ** 2,
            W=one * float(self.drift * self.mean / unit) ** 2,
            length=len(self.scale),
            parallel=parallel,
        )


@storable("path-prior")
@dataclass(frozen=True)
class PathPrior:
    """``f``, ``G`` and ``W`` have a leading time axis, of length 1 if they are constant.

    Under learned scales ``W`` holds the templates. Under an adaptive discount it is zero. With a ``half_width``,
    the states are those of the roots' shared midpoint. If the covariates were centred, the states are those of the
    centred model, and ``to_states`` gives the user's own.
    """

    rows: int
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    state_names: tuple[str, ...]
    covariate_names: tuple[str, ...] | None
    f: Floats
    G: Floats
    m0: Floats
    C0: Floats
    W: Floats
    scale_prior: GammaLaw | None = None
    adaptive_factors: Floats | None = None
    half_width: HalfWidthPrior | None = None
    to_states: Floats | None = None

    @property
    def uncentring(self) -> Floats:
        return np.eye(len(self.m0)) if self.to_states is None else self.to_states

    @property
    def centring(self) -> Floats:
        """The inverse of `uncentring`."""
        return 2 * np.eye(len(self.m0)) - self.uncentring

    def paths(self, unit: float, dtype: str, *, padded: bool = True, parallel: bool | None = False) -> kernels.Paths:
        """The prior of a path's distance from its prior mean, in multiples of ``unit``."""
        rows = padded_rows(self.rows) if padded else self.rows

        def prepared(values: Floats) -> np.ndarray:
            padding = [(0, rows - self.rows if len(values) > 1 else 0)] + [(0, 0)] * (values.ndim - 1)
            return np.pad(values.astype(dtype), padding)

        learned = self.scale_prior
        return kernels.make_paths(
            rows,
            f=prepared(self.f),
            G=prepared(self.G),
            m0=np.zeros(len(self.m0), dtype),
            C0=(self.C0 / unit**2).astype(dtype),
            W=prepared(self.W if learned else self.W / unit**2),
            component_sizes=self.sizes,
            scale_prior=None if learned is None else learned._replace(rate=learned.rate / unit**2),
            discounts=self.adaptive_factors,
            length=self.rows,
            parallel=parallel,
        )

    def centred(self) -> tuple[Self, Floats]:
        """The same roots with each covariate's mean moved into the level, and the matrix that gives the states back.

        A filter in single precision cannot tell a level from the coefficient of a covariate that is far from zero.
        """
        identity = np.eye(len(self.m0))
        is_kept = (identity == self.G).all((0, 1))
        is_unfed = (identity == self.G).all((0, 2))
        mean = self.f.mean(0)
        spread = np.ptp(self.f, axis=0)
        levels = np.flatnonzero(is_kept & (spread == 0) & (mean != 0))
        is_far = np.abs(mean) > _MOST_OFFSET * spread
        moved = np.where(is_kept & is_unfed & is_far & (spread > 0), mean, 0)
        if not (len(levels) and moved.any()):
            return self, identity
        if self.scale_prior is not None or self.adaptive_factors is not None:
            raise ValueError(
                "In float32, this evolution needs centred covariates. Subtract their means, or use float64."
            )
        shift = np.outer(identity[levels[0]], moved / mean[levels[0]])
        forth = identity + shift
        back = identity - shift
        return replace(self, f=self.f @ back, C0=forth @ self.C0 @ forth.T, W=forth @ self.W @ forth.T), back

    def components(self, states: Floats) -> Floats:
        """(components, rows) from states (rows, states)."""
        return np.add.reduceat(self.f * states, np.cumsum((0, *self.sizes[:-1])), axis=1).T
