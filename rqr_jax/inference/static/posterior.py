"""The posterior of static roots."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask, RowSelection
from rqr_jax.core.checks import column_names, in_fitted_order
from rqr_jax.inference.diagnostics import Checks, crossing_share, spread_over
from rqr_jax.inference.pilot.line import as_design
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.inference.root_draws import ENDS, RootDraws
from rqr_jax.inference.row_summaries import is_worth_compiling
from rqr_jax.inference.runner.chains import Chains, Descent
from rqr_jax.inference.runner.draws import StaticDraws
from rqr_jax.inference.static import sandwich
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.inference.static.methods import StaticProblem
from rqr_jax.inference.static.moments import linear_values, root_moments, uncrossed_summaries
from rqr_jax.inference.static.placing import for_row_passes
from rqr_jax.inference.static.plan import StaticPlanner
from rqr_jax.inference.static.priors import Gaussian, JointPrior
from rqr_jax.inference.streaming import Stream
from rqr_jax.kernels.static.prior import GaussianLaw
from rqr_jax.runtime.kernel_arrays import pad_rows
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.records import storable

if TYPE_CHECKING:
    import xarray as xr

_CROSSING_DRAWS = 100
_CROSSING_ROWS = 2000


@storable("static-posterior")
@dataclass(frozen=True, repr=False, eq=False)
class StaticPosterior(Posterior):
    """What `rqr.sample_static` returns. It stores coefficients, never rows × draws."""

    chains: Chains[StaticDraws]
    X: Floats
    names: tuple[str, ...] | None
    coordinates: Coordinates
    mean_row: Floats
    adjustable: bool
    has_default_prior: bool

    @property
    def exact(self) -> bool:
        return self.method != "vb"

    @property
    def bound(self) -> "xr.DataArray":
        """The variational bound on the log evidence after each step, with NaN once a member has converged."""
        energies = self.chains.state.energies if isinstance(self.chains.state, Descent) else None
        if energies is None:
            raise AttributeError("Only a fit with method='vb' has a bound.")
        return self._labelled(-energies[:, ~np.isnan(energies).all(0)].astype(float), "step")

    @property
    def prior(self) -> Gaussian | JointPrior:
        """The prior that was used, on the user's own columns."""
        coordinates = self.coordinates
        if coordinates.shrinkage is not None:
            raise AttributeError("A horseshoe is not one Gaussian prior.")

        def on_columns(law: GaussianLaw, origin: Floats | float) -> Gaussian:
            factor = np.linalg.solve(np.linalg.cholesky(law.precision), coordinates.basis.T)
            return Gaussian(mean=origin + coordinates.basis @ law.mean, covariance=factor.T @ factor)

        location = on_columns(coordinates.prior.location, coordinates.origin)
        half_width = coordinates.prior.half_width
        return location if half_width is None else JointPrior(midpoint=location, half_width=on_columns(half_width, 0))

    @property
    def _is_swapped(self) -> Mask:
        heights = self.chains.draws.position @ (self.mean_row @ self.coordinates.basis)
        return np.asarray(heights[..., 0] > heights[..., 1])

    @cached_property
    def _aligned(self) -> Floats:
        """Positions (member, chain, draw, 2, columns), with the root that is lower at the mean row first."""
        positions = np.asarray(self.chains.draws.position, float)
        is_swapped = self._is_swapped[..., None, None]
        return np.where(is_swapped, positions[..., ::-1, :], positions) if is_swapped.any() else positions

    @cached_property
    def _adjusted(self) -> Floats:
        targets = self.targets
        coordinates = self.coordinates
        schedule = self.chains.schedule
        misses = sandwich.misses_per_column(targets, self.X.shape[1])
        adjusted = self._aligned.copy()
        suited = [member for member, checks in enumerate(self.checks) if sandwich.suits(checks, misses)]
        if not suited:
            return adjusted
        place = partial(for_row_passes, members=targets.members, design_size=self.X.size, dtype=schedule.dtype)
        with schedule.precision():
            rows, shared = place(coordinates.standardized(self.X, targets.take(np.array(suited[:1]))))
            # The members of a grid with one rate differ only in their tilts.
            for member in suited:
                tilt: PyTree = pad_rows(targets.take(np.array([member])).row_tilts[0] / coordinates.unit)
                draws = sandwich.scored_draws(adjusted[member], len(self.X))
                score = sandwich.score_covariance(rows, shared._replace(tilt=place(tilt)), place(draws), misses)
                score = np.asarray(jax.device_get(score), float)
                adjusted[member] = sandwich.adjusted(adjusted[member], score, coordinates, self.has_default_prior)
        return adjusted

    @property
    def coefficients(self) -> "xr.DataArray":
        """Raw draws over ([tilt,] chain, draw, root, column), aligned so that the lower root comes first."""
        columns = {} if self.names is None else {"column": list(self.names)}
        values = self.coordinates.coefficients(self._aligned)
        return self._labelled(values, "chain", "draw", "root", "column", root=ENDS, **columns)

    def mean_coefficients(self) -> Floats:
        """The means of `coefficients`, shaped (tilts, 2, columns) even for one tilt."""
        return self.coordinates.coefficients(self._aligned.mean((1, 2)))

    def without_rows(self) -> Self:
        """The same draws with none of the fitted rows, so that a saved file reveals none."""
        targets = self.targets
        empty = replace(
            targets,
            y=targets.y[:0],
            rate=np.asarray(targets.rate.mean()),
            tilts=targets.mean_tilts[:, None],
            tilt_scale=None,
            request=None,
            winsorized=None,
        )
        # The sandwich needs the rows, so the draws are kept as they are and no longer adjusted.
        return replace(self, X=self.X[:0].copy(), targets=empty, adjustable=False)

    def _fitted_rows(self) -> Floats:
        if not len(self.X):
            raise ValueError("This posterior was saved without its rows. Pass X, or fit it again to resume.")
        return self.X

    def _design(self, X: ArrayLike | None) -> Floats:
        if X is None:
            return self._fitted_rows()
        design = in_fitted_order(as_design(X), column_names(X), self.names)
        if design.shape[1] != self.X.shape[1]:
            raise ValueError(f"X must have the {self.X.shape[1]} fitted columns; got {design.shape[1]}.")
        return design

    def _draws_at(self, design: Floats, positions: Floats) -> RootDraws:
        def stream(member: int, rows: RowSelection) -> Stream:
            part = design[rows]
            return Stream(
                function=linear_values,
                by_draw=positions[member].reshape(-1, *positions.shape[-2:]),
                by_row=(part @ self.coordinates.basis).T,
                centre=part @ self.coordinates.origin,
            )

        return RootDraws.streaming(positions.shape[:3], len(design), stream)

    def _summaries(self, X: ArrayLike | None, adjust: bool, credibility: float) -> dict[str, Floats]:
        design = self._design(X)
        if not is_worth_compiling(self.chains.shape, len(design)):
            return super()._summaries(X, adjust, credibility)
        positions = self._adjusted if adjust and self.adjustable else self._aligned
        found, may_cross = uncrossed_summaries(design, self.coordinates, positions, credibility)
        if may_cross.any():
            for name, values in super()._summaries(design[may_cross], adjust, credibility).items():
                found[name][:, may_cross] = values
        return found

    def _roots(self, X: ArrayLike | None, adjust: bool = False) -> RootDraws:
        design = self._design(X)
        if not (adjust and self.adjustable):
            return self._draws_at(design, self._aligned)
        mean_widths = 2 * root_moments(design, self.coordinates, self._aligned).half_width
        return self._draws_at(design, self._adjusted)._replace(mean_widths=mean_widths)

    def _moments(self, X: ArrayLike | None) -> RootMoments:
        return root_moments(self._design(X), self.coordinates, self._aligned)

    def _predicted_at(self, rows: Indices) -> Floats:
        return self._moments(self.X[rows]).predicted(self.coverage)

    def _refitted(self, training: Mask) -> list[Self]:
        """The default prior, and the rates and tilts that come with it, are planned again from each fold's rows."""
        targets = self.targets
        schedule = self.chains.schedule
        members = targets.members
        schedule.check_stored_size(len(training) * members, self._fold_draws, 2 * self.X.shape[1] * 8)
        folds = [targets.only(kept) for kept in training]
        coordinates = self.coordinates
        with schedule.precision(), blas_threads_for(self.X.size * self.X.shape[1]):
            if self.has_default_prior and targets.request is not None:
                planners = (StaticPlanner(self.X, fold.y, self.coverage, None, targets.request) for fold in folds)
                plans = [planner.plan(targets.restraint) for planner in planners]
                folds = [plan.targets for plan in plans]
                coordinates = coordinates.with_priors_of([plan.coordinates for plan in plans for _ in range(members)])
            start = np.tile(self._aligned.mean((1, 2)), (len(folds), 1, 1))
            starts = np.repeat(start[:, None], schedule.chains, axis=1)
            problem = StaticProblem(
                X=self.X, targets=targets.stacked(folds), coordinates=coordinates, schedule=schedule
            )
            chains = problem.fit(self.method, starts, self._fold_draws)
        return [
            replace(self, chains=part, targets=fold) for part, fold in zip(chains.split(len(folds)), folds, strict=True)
        ]

    def _watched(self, member: int) -> Floats:
        return super()._watched(member) if len(self.X) else self._roots(self.mean_row[None]).at(member, slice(None))

    def _parameters(self) -> dict[str, "xr.DataArray"]:
        parameters = {"coefficients": self.coefficients} | super()._parameters()
        if (variances := self.chains.draws.global_variance) is not None:
            scales = np.sqrt(variances.astype(float)) * self.coordinates.unit
            scales = np.where(self._is_swapped[..., None], scales[..., ::-1], scales)
            parameters["global_scale"] = self._labelled(scales, "chain", "draw", "root", root=ENDS)
        return parameters

    def _extended(self, draws: int) -> Chains[StaticDraws]:
        schedule = self.chains.schedule
        problem = StaticProblem(
            X=self._fitted_rows(), targets=self.targets, coordinates=self.coordinates, schedule=schedule
        )
        schedule.check_stored_size(self.targets.members, self.chains.drawn + draws, 2 * self.X.shape[1] * 8)
        with schedule.precision():
            return problem.extend(self.method, self.chains, draws)

    def _check(self, member: int) -> Checks:
        coordinates = self.coordinates
        positions = self._aligned[member].reshape(-1, 2, self.X.shape[1])
        some = positions[spread_over(len(positions), _CROSSING_DRAWS)]
        observed = np.flatnonzero(self.targets.weights)
        # A fixed shuffle, because even spacing could skip every other row of a periodic design.
        picked = np.random.default_rng(0).choice(observed, min(len(observed), _CROSSING_ROWS), replace=False)
        crossing = crossing_share((some[:, 0] - some[:, 1]) @ (self.X[picked] @ coordinates.basis).T)
        mean_roots = coordinates.coefficients(positions.mean(0)) @ self.X.T
        return self._checks(member, mean_roots, crossing, centre=self.X @ coordinates.origin, unit=coordinates.unit)
