"""The coordinates in which the static kernels run.

They remove the pilot's mean line, measure responses in residual deviations, and make the posterior roughly
standard normal. The target is unchanged; the kernels just never see the user's units or collinearity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np

from rqr_jax.core.arrays import Floats, Indices, NumpyOrJax
from rqr_jax.core.target import Target
from rqr_jax.inference.pilot.design import StandardizedDesign
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.inference.static.priors import StandardizedPrior
from rqr_jax.inference.targets import Targets
from rqr_jax.kernels import Shrinkage
from rqr_jax.kernels.static.prior import GaussianLaw, RootPrior
from rqr_jax.kernels.static.row_blocks import RowBlocks
from rqr_jax.population.anchors import normal_edge
from rqr_jax.runtime.kernel_arrays import pad_rows, padded_rows, rounded
from rqr_jax.storage.records import storable

_MOST_BLOCK_ROWS = 2**14


@storable("coordinates")
@dataclass(frozen=True)
class Coordinates:
    """The user's coefficients are ``origin + basis @ z``. The prior is that of ``z``."""

    origin: Floats
    basis: Floats
    unit: float
    prior: RootPrior
    shrinkage: Shrinkage | None = None

    @classmethod
    def columnwise(cls, pilot: Pilot, shrinkage: Shrinkage) -> Self:
        """For the horseshoe, which shrinks each standardized column to zero and so allows no rotation."""
        is_free = 1 - np.asarray(shrinkage.shrunk)
        return cls(
            origin=pilot.design.to_raw @ (is_free * pilot.mean_fit.coefficients),
            basis=pilot.design.to_raw * pilot.noise.sd,
            unit=pilot.noise.sd,
            prior=RootPrior(GaussianLaw(mean=np.zeros(len(is_free)), precision=np.diag(is_free / 10**2))),
            shrinkage=shrinkage,
        )

    @classmethod
    def whitening(
        cls,
        design: StandardizedDesign,
        line: Floats,
        noise: Noise,
        gram: Floats,
        mean_rate: float,
        prior: StandardizedPrior,
    ) -> tuple[Self, Floats]:
        """The coordinates about a ``line``, and the matrix that takes the design's coefficients into them.

        ``gram`` is the design's, weighted by each row's rate over the mean rate.
        """
        edge, density = normal_edge(noise.coverage)
        # The small ridge only steadies the change of basis; it is no part of the target.
        data = np.linalg.cholesky(gram + 1e-11 * (np.trace(gram) + 1) * np.eye(len(gram))).T
        stacked = np.vstack([np.sqrt(2 * edge * density * mean_rate) * data, prior.location.factor])
        whiten = np.linalg.qr(stacked, mode="r")
        whiten *= np.sign(np.diag(whiten))[:, None]
        colour = np.linalg.inv(whiten)
        coordinates = cls(
            origin=design.to_raw @ line, basis=design.to_raw @ colour, unit=noise.sd, prior=prior.of(line, colour)
        )
        return coordinates, whiten

    def with_priors_of(self, others: Sequence["Coordinates"]) -> Self:
        """These coordinates, with one prior for each member of a grid: that of each of the ``others``."""

        def moved(law: GaussianLaw, origin: Floats, other: Coordinates) -> GaussianLaw:
            change = np.linalg.solve(other.basis, self.basis)
            mean = np.linalg.solve(self.basis, origin + other.basis @ law.mean)
            return GaussianLaw(mean=mean, precision=change.T @ law.precision @ change)

        def prior_of(other: Coordinates) -> RootPrior:
            half_width = other.prior.half_width
            return RootPrior(
                location=moved(other.prior.location, other.origin - self.origin, other),
                half_width=None if half_width is None else moved(half_width, 0 * self.origin, other),
            )

        return replace(self, prior=jax.tree.map(lambda *each: np.stack(each), *map(prior_of, others)))

    def take(self, members: Indices) -> Self:
        if not self.prior.varies_by_member:
            return self
        return replace(self, prior=jax.tree.map(lambda values: values[members], self.prior))

    def standardized(self, X: Floats, targets: Targets) -> tuple[RowBlocks, Target]:
        """The problem in these coordinates, in NumPy. Once rounded, the columns lose nothing in float32."""
        padded = padded_rows(len(X))
        size = padded if padded <= _MOST_BLOCK_ROWS else math.gcd(padded, _MOST_BLOCK_ROWS)
        columns = np.zeros((padded // size, X.shape[1], size), np.float32)
        for block, first in zip(columns, range(0, len(X), size), strict=False):
            part = X[first : first + size]
            block[:, : len(part)] = rounded((self.basis / self.unit).T @ part.T, "float32")
        target = targets.for_kernels(X @ self.origin, self.unit, lambda values: pad_rows(rounded(values, "float64")))
        blocks = RowBlocks(
            columns=columns,
            y=target.y.reshape(-1, size),
            prior=jax.tree.map(lambda values: rounded(values, "float64"), self.prior),
        )
        return blocks, target

    def coefficients(self, z: NumpyOrJax) -> Floats:
        return self.origin + np.asarray(z) @ self.basis.T

    def position(self, coefficients: Floats) -> Floats:
        return np.linalg.solve(self.basis, (coefficients - self.origin)[..., None])[..., 0]
