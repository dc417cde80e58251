"""The targets of a fit, in the user's units: its responses, and the tilts and rates of each member of its grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.core.checks import PLACEMENTS, as_finite, check_choice
from rqr_jax.core.target import GammaLaw, Target
from rqr_jax.inference.pilot.noise import Noise
from rqr_jax.inference.pilot.winsorizing import Winsorized
from rqr_jax.inference.rates import LearnedRate, RateRequest, rate_request
from rqr_jax.inference.runaway import Restraint, TiltRange
from rqr_jax.storage.records import storable


def as_start(init: ArrayLike, chains: int, size: int) -> Floats:
    start = as_finite("init", init)
    if start.shape not in ((2, size), (chains, 2, size)):
        raise ValueError(f"init must have shape (2, {size}) or ({chains}, 2, {size}); got {start.shape}.")
    return start


def _as_tilts(tilt: ArrayLike, tilts: ArrayLike | None, rows: int) -> Floats:
    if tilts is None:
        values = as_finite("tilt", tilt)
        if values.shape not in ((), (rows,)):
            raise ValueError(
                f"tilt must be a number or one value per row ({rows}); got shape {values.shape}. "
                "To fit several tilts, pass them as tilts=."
            )
        return values.reshape(1, -1)
    if isinstance(tilt, str) or np.any(tilt):
        raise ValueError("Pass tilt or tilts, not both.")
    values = as_finite("tilts", tilts)
    if values.ndim == 0 or len(values) == 0 or values.shape[1:] not in ((), (rows,)):
        raise ValueError(f"tilts must have shape (tilts,) or (tilts, {rows}); got {values.shape}.")
    return values.reshape(len(values), -1)


@storable("request")
class Request(NamedTuple):
    """What the user asked of the tilt and the rate. ``tilt`` is a name, or is shaped (tilts, 1) or (tilts, rows)."""

    tilt: str | Floats
    is_grid: bool
    rate: RateRequest

    @classmethod
    def checked(
        cls,
        tilt: ArrayLike,
        tilts: ArrayLike | None,
        rate: ArrayLike | LearnedRate,
        rates: ArrayLike | None,
        rows: int,
        method: str,
    ) -> Self:
        is_named = isinstance(tilt, str) and tilts is None
        given = check_choice("tilt", tilt, PLACEMENTS) if is_named else _as_tilts(tilt, tilts, rows)
        request = cls(tilt=given, is_grid=tilts is not None, rate=RateRequest())
        return request._replace(rate=rate_request(rate, rates, rows, request.is_tilted, method))

    @property
    def placement(self) -> str | None:
        return self.tilt if isinstance(self.tilt, str) else None

    @property
    def is_tilted(self) -> bool:
        return isinstance(self.tilt, str) or bool(self.tilt.any())


@storable("targets")
@dataclass(frozen=True)
class Targets:
    """A grid's members are each tilt with each rate. A fit with no grid has one member.

    Member ``m`` has the tilts ``tilts[m]·tilt_scale`` and the rates ``rate·rate_factors[m]``. The labels are those of
    the axes that the user asked for. The ``request`` and the ``restraint`` are what it takes to plan them again for
    some of the rows, and are None and the default in a file from the first release.
    """

    y: Floats
    coverage: float
    rate: Floats  # A number, or one value per row. Only `stacked` targets have a leading axis for the members.
    rate_factors: Floats
    rate_prior: GammaLaw | None
    tilts: Floats  # (members, 1) or (members, rows)
    tilt_scale: Floats | None
    admissible_tilts: TiltRange
    tilt_labels: Floats | None
    rate_labels: Floats | None
    request: Request | None
    restraint: Restraint
    winsorized: Winsorized | None

    @classmethod
    def resolved(
        cls,
        y: Floats,
        noise: Noise,
        request: Request,
        restraint: Restraint,
        *,
        automatic_rate: Floats | float,
        scale: Floats | None = None,
        numbers_follow_scale: bool = False,
        winsorized: Winsorized | None = None,
    ) -> Self:
        """``noise`` is the law of the residuals once divided by ``scale``, which a named tilt then follows."""
        tilts = request.tilt
        if isinstance(tilts, str):
            tilts = np.full((1, 1), restraint.tilt_share * noise.tilt(tilts))
        follows_scale = request.placement is not None or (numbers_follow_scale and tilts.shape[1] == 1)
        tilt_scale = scale if follows_scale else None
        rate, rate_prior = request.rate.resolved(noise, automatic_rate)
        mean_scale = 1.0 if scale is None or follows_scale else float(np.average(scale, weights=rate * ~np.isnan(y)))
        least, greatest = noise.admissible_tilts
        targets = cls(
            y=y,
            coverage=noise.coverage,
            rate=rate,
            rate_factors=np.ones(len(tilts)),
            rate_prior=rate_prior,
            tilts=tilts,
            tilt_scale=tilt_scale,
            admissible_tilts=(mean_scale * least, mean_scale * greatest),
            tilt_labels=None,
            rate_labels=request.rate.grid,
            request=request,
            restraint=restraint,
            winsorized=winsorized,
        )
        if request.is_grid:
            targets = replace(targets, tilt_labels=targets.mean_tilts)
        if request.rate.grid is None:
            return targets
        return replace(
            targets,
            tilts=np.repeat(tilts, len(request.rate.grid), axis=0),
            rate_factors=np.tile(request.rate.grid / rate, len(tilts)),
        )

    def stacked(self, folds: Sequence["Targets"]) -> Self:
        """These responses, with every member of each fold as a member. A row that a fold lacks has rate 0 there."""
        rates = np.concatenate([fold.weights * fold.rate_factors[:, None] for fold in folds])
        return replace(
            self,
            rate=rates,
            rate_factors=np.ones(len(rates)),
            tilts=np.concatenate([fold.row_tilts for fold in folds]),
            tilt_scale=None,
            tilt_labels=None,
            rate_labels=None,
        )

    def only(self, is_kept: Mask) -> Self:
        return replace(self, y=np.where(is_kept, self.y, np.nan))

    @property
    def loss_y(self) -> Floats:
        """The responses as the loss sees them."""
        return self.y if self.winsorized is None else self.winsorized.y

    @property
    def problems(self) -> list[str]:
        return [] if self.winsorized is None else self.winsorized.problems(self.y)

    @property
    def members(self) -> int:
        return len(self.tilts)

    @property
    def axes(self) -> dict[str, Floats]:
        """The labels of the grid's axes, by name."""
        labels = {"tilt": self.tilt_labels, "rate": self.rate_labels}
        return {name: values for name, values in labels.items() if values is not None}

    @property
    def weights(self) -> Floats:
        """The rate of each row, and 0 where its response is missing."""
        return np.where(np.isnan(self.y), 0.0, self.rate)

    @property
    def mean_tilts(self) -> Floats:
        """Each tilt as one number, which decides whether it is admissible. For row tilts, their rate-weighted mean."""
        return self.tilts[:, 0] if self.tilts.shape[1] == 1 else self.tilts @ self.weights / self.weights.sum()

    @property
    def row_tilts(self) -> Floats:
        tilts = self.tilts if self.tilt_scale is None else self.tilts * self.tilt_scale
        return np.broadcast_to(tilts, (self.members, len(self.y)))

    def take(self, members: Indices) -> Self:
        rate = self.rate[members] if self.rate.ndim == 2 else self.rate
        return replace(self, tilts=self.tilts[members], rate=rate, rate_factors=self.rate_factors[members])

    def for_kernels(self, centre: Floats, unit: float, prepare: Callable[[np.ndarray], PyTree]) -> Target:
        """Less ``centre``, in multiples of ``unit``, with a leading axis for the members, and padded by ``prepare``."""
        rate_factors = 1 if self.rate_labels is None else self.rate_factors[:, None]
        coverage: PyTree = np.asarray(self.coverage)
        return Target(
            y=prepare(np.nan_to_num((self.loss_y - centre) / unit, copy=False)),
            rate=prepare(self.weights * unit**2 * rate_factors),
            tilt=prepare(self.row_tilts / unit),
            coverage=coverage,
            rate_prior=self.rate_prior,
        )
