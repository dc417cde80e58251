"""The readout of a plain band: the same number of scales on each side of the features' centre."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rqr_jax.calibration.conformal import Intervals
from rqr_jax.core.arrays import Floats
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.storage.records import storable
from rqr_jax.tabular.readout.problem import ReadoutProblem
from rqr_jax.tabular.readout.roots import PARALLEL, sampled_posterior


def band(shape: int | tuple[int, ...], half_width: float) -> Intervals:
    return Intervals(midpoint=np.zeros(shape), half_width=np.full(shape, half_width))


@storable("band-readout")
@dataclass(frozen=True)
class BandReadout:
    """A band has no roots to sample. Asked for a posterior, it gives that of the roots most like it: parallel ones."""

    half_width: float
    parallel_roots: ReadoutProblem | StaticPosterior | None

    @property
    def tilt(self) -> float:
        return 0.0

    def intervals(self, X: Floats) -> Intervals:
        return band(len(X), self.half_width)

    @cached_property
    def posterior(self) -> StaticPosterior:
        return sampled_posterior(self.parallel_roots, PARALLEL, tilt=0.0)

    def without_rows(self, keeps_posterior: bool) -> Self:
        return replace(self, parallel_roots=self.posterior.without_rows() if keeps_posterior else None)
