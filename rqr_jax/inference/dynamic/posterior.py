"""The posterior of dynamic roots."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask, NumpyOrJax, RowSelection
from rqr_jax.core.checks import check_count, check_size
from rqr_jax.core.loss import both_roots
from rqr_jax.inference.diagnostics import Checks, crossing_share, ordered, spread_over
from rqr_jax.inference.dynamic.evolution import Discount, FixedEvolution, SharedMidpoint
from rqr_jax.inference.dynamic.forecast import Future, future_roots
from rqr_jax.inference.dynamic.methods import DynamicProblem, Fold, fit_folds
from rqr_jax.inference.dynamic.recipe import DynamicPlanner, Recipe
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.inference.root_draws import ENDS, RootDraws
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.draws import DynamicDraws
from rqr_jax.inference.streaming import Stream
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.records import storable

if TYPE_CHECKING:
    import xarray as xr

_CHECKED_VALUES = 2**19
_FEWEST_FOLD_DRAWS = 50
_TYPICAL_ROWS = 200


class _Distances(NamedTuple):
    components: NumpyOrJax
    half_width: NumpyOrJax | None


def _root_distances(stored: _Distances, unit: NumpyOrJax) -> NumpyOrJax:
    """From the Gaussian fit."""
    sums = stored.components.sum(-2, dtype=unit.dtype)
    return unit * (sums if stored.half_width is None else both_roots(sums[:, 0], stored.half_width)).swapaxes(0, 1)


@storable("dynamic-posterior")
@dataclass(frozen=True, repr=False, eq=False)
class DynamicPosterior(Posterior):
    """What `rqr.sample_dynamic` returns. Its roots are smoothed: at each time they have seen the whole series.

    Attributes:
        discount: the settings of a discount template, with those that were chosen from the data.
    """

    chains: Chains[DynamicDraws]
    problem: DynamicProblem
    recipe: Recipe | None  # None in a file from the first release.
    discount: Discount | None
    dates: np.ndarray | None
    _is_series: ClassVar[bool] = True

    @property
    def exact(self) -> bool:
        """False under an adaptive discount, whose draws come from a working recursion and not from a posterior."""
        return self.problem.prior.adaptive_factors is None

    @property
    def m0(self) -> Floats:
        prior = self.problem.prior
        return prior.uncentring @ prior.m0

    @property
    def C0(self) -> Floats:
        prior = self.problem.prior
        return prior.uncentring @ prior.C0 @ prior.uncentring.T

    @property
    def scales(self) -> "xr.DataArray":
        """Draws of the learned scales over (chain, draw, component)."""
        if self.chains.draws.scales is None:
            raise AttributeError("Only a fit with rqr.LearnedScales has scales.")
        values = self.chains.draws.scales.astype(float) * self.problem.unit**2
        return self._labelled(values, "chain", "draw", "component", component=list(self.problem.prior.names))

    def frozen_evolution(self) -> FixedEvolution | SharedMidpoint:
        """The evolution with the ``W`` that was used, and any learned scales at their medians. It allows a tilt."""
        prior = self.problem.prior
        if not self.exact:
            raise ValueError("An adaptive discount has no single W. Fit with rqr.Discount(factors) to freeze one.")
        W = prior.W.copy() if len(prior.W) > 1 else prior.W[0].copy()
        if prior.half_width is not None:
            return SharedMidpoint(W, width_drift=prior.half_width.drift)
        if prior.scale_prior is not None:
            W *= np.repeat(np.median(self.scales.to_numpy().reshape(-1, len(prior.sizes)), axis=0), prior.sizes)
        return FixedEvolution(prior.uncentring @ W @ prior.uncentring.T)

    def _stream(self, place: int | tuple, rows: RowSelection = slice(None)) -> Stream:
        """For the draws at this ``place`` along the members, chains and draws."""

        def in_a_line(stored: NumpyOrJax) -> NumpyOrJax:
            return stored[place][..., rows].reshape(-1, *stored.shape[3:-1], len(centre))

        centre = self.problem.gaussian_components[:, rows].sum(0)
        stored = _Distances(components=self.chains.draws.components, half_width=self.chains.draws.half_width)
        return Stream(
            function=_root_distances,
            by_draw=jax.tree.map(in_a_line, stored),
            by_row=np.float64(self.problem.unit),
            centre=centre,
        )

    def _roots(self, X: ArrayLike | None, adjust: bool = False) -> RootDraws:
        if X is not None:
            raise ValueError("Dynamic roots exist at the fitted times only. For later ones, use forecast_roots.")
        return RootDraws.streaming(self.chains.shape, len(self.targets.y), self._stream)

    def _row_labels(self) -> dict[str, np.ndarray]:
        return {} if self.dates is None else {"row": self.dates}

    def _by_root(self, stored: NumpyOrJax, offsets: Floats, level: int | None, rows: slice = slice(None)) -> Floats:
        """Stored draws (..., roots, entries, rows) in the user's units, with the root that is lower at each time first.

        Under a shared midpoint, the entry ``level`` takes the half-width.
        """
        draws = self.chains.draws
        if draws.half_width is None:
            heights = draws.components[..., rows].sum(-2, keepdims=True, dtype=float)
            values = np.where(heights[:, :, :, :1] > heights[:, :, :, 1:], stored[:, :, :, ::-1], stored).astype(float)
        else:
            values = np.repeat(np.asarray(stored, float), 2, axis=3)
            if level is not None:
                values[..., level, :] += both_roots(np.zeros(()), np.abs(draws.half_width[..., rows]))
        values *= self.problem.unit
        values += offsets
        return values

    def _by_state(self, stored: NumpyOrJax, rows: slice = slice(None)) -> Floats:
        prior = self.problem.prior
        level = sum(prior.sizes[: prior.names.index("trend")]) if "trend" in prior.names else None
        return self._by_root(stored, self.problem.prior_states[rows].T, level, rows)

    def components(self) -> "xr.DataArray":
        """Draws over ([tilt,] chain, draw, root, component, row). Summed over components, they are the ends.

        Under a shared midpoint the half-width is part of the trend, or of the first component if there is no trend.
        """
        names = self.problem.prior.names
        level = names.index("trend") if "trend" in names else 0
        values = self._by_root(self.chains.draws.components, self.problem.gaussian_components, level)
        return self._paths(values, "component", names)

    def states(self) -> "xr.DataArray":
        """Draws over ([tilt,] chain, draw, root, state, row), if the fit had ``keep_states=True``."""
        if self.chains.draws.states is None:
            raise ValueError("The state paths were not kept. Fit with keep_states=True, or use components().")
        return self._paths(self._by_state(self.chains.draws.states), "state", self.problem.prior.state_names)

    def _paths(self, values: Floats, dim: str, names: tuple[str, ...]) -> "xr.DataArray":
        labels = {"root": np.array(ENDS), dim: np.array(names), **self._row_labels()}
        return self._labelled(values, "chain", "draw", "root", dim, "row", **labels)

    @property
    def last_state(self) -> "xr.DataArray":
        """Draws of the states at the last time, over ([tilt,] chain, draw, root, state)."""
        values = self._by_state(self.chains.draws.last_state[..., None], slice(-1, None))[..., 0]
        names = list(self.problem.prior.state_names)
        return self._labelled(values, "chain", "draw", "root", "state", root=ENDS, state=names)

    def _future_roots(self, horizon: int, future: Future, seed: int) -> Floats:
        horizon = check_count("horizon", horizon)
        bytes_per_step = 32 * math.prod(self.chains.shape) + 8 * self.problem.prior.C0.size
        check_size(f"Every draw at {horizon:,} steps", horizon * bytes_per_step, "Use a shorter horizon.")
        rng = np.random.default_rng(check_count("seed", seed, least=0))
        evolution = None if self.recipe is None else self.recipe.evolution
        holds_W = self.discount is not None or (isinstance(evolution, SharedMidpoint) and evolution.W is None)
        return future_roots(self.problem, self.chains.draws, horizon, future, holds_W, rng)

    def forecast_roots(
        self,
        horizon: int,
        X: ArrayLike | None = None,
        *,
        f: ArrayLike | None = None,
        G: ArrayLike | None = None,
        W: ArrayLike | None = None,
        seed: int = 0,
    ) -> "xr.Dataset":
        """Draws of the future ``lower`` and ``upper`` over ([tilt,] chain, draw, step).

        These are future *roots*. Their mean width leaves out how far the level may move, which
        ``predict_interval(horizon=...)`` adds. Pass a regression's future covariates as ``X``, whose columns are
        matched by name, and the future of any ``f``, ``G`` or ``W`` that you made vary with time. A ``W`` that came
        from the data stays at its last value. Under learned scales ``W`` is the template, which each draw scales.
        """
        import xarray as xr

        roots = self._future_roots(horizon, Future(X=X, f=f, G=G, W=W), seed)
        steps = np.arange(1, horizon + 1)
        labelled = (self._labelled(end, "chain", "draw", "step", step=steps) for end in ordered(roots))
        return xr.Dataset(dict(zip(ENDS, labelled, strict=True)), attrs=self._attributes())

    def predict_interval(
        self,
        X: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        f: ArrayLike | None = None,
        G: ArrayLike | None = None,
        W: ArrayLike | None = None,
        seed: int = 0,
    ) -> Floats:
        """`Posterior.predict_interval` at each fitted time, gaps included; or for the next ``horizon`` steps.

        The other arguments are those of `forecast_roots`, and need a ``horizon``.
        """
        future = Future(X=X, f=f, G=G, W=W)
        if horizon is not None:
            moments = RootMoments.of(self._future_roots(horizon, future, seed))
            return self._by_member(self._predicted(moments, slice(-1, None)))
        if any(value is not None for value in future):
            raise ValueError("Dynamic roots exist at the fitted times only. For later ones, pass horizon= too.")
        return self._by_member(self._predicted(self._moments(None), slice(None)))

    def _predicted(self, moments: RootMoments, rows: RowSelection) -> Floats:
        """A quick midpoint's draws scatter about the responses, and each draw's half-width has grown to hold them.

        So only the variance beyond that at the observed times is added.
        """
        prior = self.problem.prior
        scale = np.ones(prior.rows) if prior.half_width is None else prior.half_width.scale
        observed = np.flatnonzero(self.targets.weights)
        some = observed[spread_over(len(observed), _TYPICAL_ROWS)]
        absorbed = np.mean(self._moments_at(some).variance / scale[some] ** 2, axis=1, keepdims=True) * scale[rows] ** 2
        return moments._replace(variance=np.maximum(moments.variance - absorbed, 0)).predicted(self.coverage)

    def _moments_at(self, rows: Indices) -> RootMoments:
        return RootDraws.streaming(
            self.chains.shape, len(rows), lambda member, part: self._stream(member, rows[part])
        ).moments()

    def _predicted_at(self, rows: Indices) -> Floats:
        return self._predicted(self._moments_at(rows), rows)

    def _folds(self, training: Mask) -> list[Fold]:
        """Whatever was taken from the data is taken again from each fold's rows."""
        targets = self.targets
        if self.recipe is None or targets.request is None:
            moments = self._moments(None)
            start = np.asarray(both_roots(moments.midpoint, moments.half_width))[:, None]
            problem = replace(self.problem, keep_states=False)
            return [Fold(problem=problem, targets=targets.only(kept), start=start) for kept in training]
        responses = (targets.only(kept).y for kept in training)
        planners = (DynamicPlanner(y, self.recipe, targets.request, self.coverage) for y in responses)
        return [planner.fold(targets.restraint, False, self.problem.parallel) for planner in planners]

    def _refitted(self, training: Mask) -> list[Self]:
        schedule = self.chains.schedule
        if schedule.most_stored is not None:
            schedule = replace(schedule, most_stored=max(schedule.most_stored // len(training), _FEWEST_FOLD_DRAWS))
        with schedule.precision(), blas_threads_for(0):
            folds = self._folds(training)
            stored = self._fold_draws // schedule.stride(self._fold_draws)
            schedule.check_stored_size(len(folds) * self.targets.members, stored, folds[0].problem.bytes_per_draw())
            fitted = fit_folds(self.method, folds, schedule, self._fold_draws)
        return [
            replace(self, chains=chains, problem=fold.problem, targets=fold.targets)
            for fold, chains in zip(folds, fitted, strict=True)
        ]

    def _parameters(self) -> dict[str, "xr.DataArray"]:
        scales = {} if self.chains.draws.scales is None else {"scales": self.scales}
        return scales | super()._parameters() | {"last_state": self.last_state}

    def _arviz_draws(self) -> dict[str, "xr.DataArray"]:
        ends = self.endpoints()
        states = {} if self.chains.draws.states is None else {"states": self.states()}
        return {end: ends[end] for end in ENDS} | self._parameters() | states

    def _extended(self, draws: int) -> Chains[DynamicDraws]:
        with self.chains.schedule.precision():
            return self.problem.extend(self.method, self.targets, self.chains, draws)

    def _check(self, member: int) -> Checks:
        _, chains, draws = self.chains.shape
        some = spread_over(chains * draws, max(_CHECKED_VALUES // len(self.targets.y), 32))
        roots = self._stream((member, *np.divmod(some, draws))).values().swapaxes(0, 1)
        crossing = crossing_share((roots[:, 0] - roots[:, 1])[:, self.targets.weights > 0])
        mean_ends = np.stack([end.mean(0) for end in ordered(roots)])
        return self._checks(member, mean_ends, crossing, self.problem.gaussian_components.sum(0), self.problem.unit)
