"""The posterior of a formula model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.data.frames import TableLike
from rqr_jax.inference.additive.design import Designs
from rqr_jax.inference.additive.methods import AdditiveProblem, AdditiveRun
from rqr_jax.inference.additive.plan import AdditivePlanner, Plan
from rqr_jax.inference.additive.root_values import root_draws
from rqr_jax.inference.diagnostics import Checks, crossing_share, spread_over
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.root_draws import RootDraws, with_midpoint_and_width
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.draws import AdditiveDraws
from rqr_jax.population.anchors import normal_edge
from rqr_jax.reports.plots import grid_member, new_axes, plain_text
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.records import storable
from rqr_jax.zoo.effects import Axis, Effect, grid_table, group_names, moved_responses, shown_axes, unshown_groups
from rqr_jax.zoo.formula.rows import FormulaRows
from rqr_jax.zoo.formula.sites import sites_of
from rqr_jax.zoo.parameters import NamedDraws, Parameter, prior_scales
from rqr_jax.zoo.plots import draw_effect, draw_interval

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_FEWEST_FREEDOM = 2.0
_CROSSING_DRAWS = 100
_CROSSING_ROWS = 2000


@storable("model-posterior")
@dataclass(frozen=True, repr=False, eq=False)
class ModelPosterior(Posterior):
    """What `rqr.Model.sample` returns. Wherever a posterior takes ``X``, this one takes a frame."""

    chains: Chains[AdditiveDraws]
    rows: FormulaRows
    plan: Plan

    @cached_property
    def _moves(self) -> Floats:
        """The positions less the origin. Each coefficient's draws are neighbours, so a group's are quick to read."""
        by_coefficient = np.moveaxis(np.asarray(self.chains.draws.position), -1, 1)
        origin = self.plan.prior.origin(self.rows.designs)
        return np.moveaxis(np.subtract(by_coefficient, origin[:, None, None], order="C"), 1, -1)

    def _draws_at(self, designs: Designs) -> RootDraws:
        scales = self.chains.draws.scales
        return root_draws(self.plan.prior, designs, self._moves, None if scales is None else np.asarray(scales))

    def _roots(self, X: TableLike | None, adjust: bool = False) -> RootDraws:
        return self._draws_at(self.rows.designs if X is None else self.rows.designs_at(self.rows.read(X)))

    def predict_interval(self, X: TableLike | None = None) -> Floats:
        """`Posterior.predict_interval` at the rows of a frame. A group that the fit did not see comes from its prior.

        The half-width is ``√(E[h²] + q²·Var[m])``, times the ratio of Student's quantile to ``q``. Its degrees of
        freedom are the rows that the pilot has to spare.
        """
        return self._by_member(self._predicted(self._roots(X)))

    def _predicted(self, roots: RootDraws) -> Floats:
        edge, _ = normal_edge(self.coverage)
        student = scipy.special.stdtrit(max(self.plan.spare_freedom, _FEWEST_FREEDOM), (1 + self.coverage) / 2)
        return roots.moments(power=2).predicted(self.coverage, widening=student / edge)

    def _predicted_at(self, rows: Indices) -> Floats:
        return self._predicted(self._draws_at(self.rows.designs.at(rows)))

    def _clusters(self, given: ArrayLike | None) -> ArrayLike | None:
        columns = self.rows.table.columns
        return columns[given].values if isinstance(given, str) and given in columns else given

    def _array(self, parameter: Parameter) -> "xr.DataArray":
        # A slash in a name would make a group of a netCDF file.
        labels = {name.replace("/", "÷"): own for name, own in parameter.labels.items()}
        return self._labelled(parameter.values, "chain", "draw", *labels, **labels)

    @cached_property
    def _named(self) -> NamedDraws:
        return NamedDraws(self.rows, self.plan.prior, self._moves)

    @property
    def coefficients(self) -> "xr.DataArray":
        """Draws of the midpoint's intercept and slopes, over ([tilt,] chain, draw, coefficient)."""
        return self._array(self._named.linear())

    @property
    def scales(self) -> "xr.DataArray":
        """The prior deviation of each curve and each group coefficient of the midpoint: draws, if they were sampled."""
        sampled = self.chains.draws.scales
        factors = np.ones((self.targets.members, 1, 1, 1)) if sampled is None else np.asarray(sampled, float)
        scales = self._array(prior_scales(self.rows.midpoint, self.plan.prior.midpoint_spreads, factors))
        return scales.isel(chain=0, draw=0, drop=True) if sampled is None else scales

    def _parameters(self) -> dict[str, "xr.DataArray"]:
        parameters = {"coefficients": self.coefficients, "term_sd": self._array(self._named.term_deviations())}
        scales = {} if self.chains.draws.scales is None else {"scales": self.scales}
        return {name: draws for name, draws in parameters.items() if draws.size} | scales | super()._parameters()

    def _arviz_draws(self) -> dict[str, "xr.DataArray"]:
        by_term = {name.replace("/", "÷"): self._array(own) for name, own in self._named.by_term().items()}
        return self._parameters() | by_term

    def _on_grid(self, summaries: dict[str, Floats], axes: list[Axis]) -> "xr.Dataset":
        import xarray as xr

        labels = {axis.name: axis.labels for axis in axes}
        shape = (-1, *map(len, labels.values()))
        variables = {
            name: self._labelled(values.reshape(shape), *labels, **labels) for name, values in summaries.items()
        }
        return xr.Dataset(variables, attrs=self._attributes())

    def effects(self, term: str, *, credibility: float = 0.9) -> "xr.Dataset":
        """What one ``term`` adds to the interval, over ([tilt,] each of its variables). A group's levels are an axis.

        It has ``lower``, ``upper``, ``midpoint`` and ``width``, each with a deviation and a credible band, such as
        ``lower_sd``, ``lower_low`` and ``lower_high``. They compare the interval with the term, in both formulas, to
        the interval with the term at its mean. Other numbers are at their medians, other categories at their
        commonest levels, and other groups at zero.
        """
        effect = Effect.named(self.rows, term)
        return self._on_grid(effect.summaries(self.rows, self._draws_at, credibility), effect.axes)

    def plot_effect(
        self,
        term: str,
        *,
        tilt: float | None = None,
        rate: float | None = None,
        credibility: float = 0.9,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The `effects` of a ``term`` on both ends. For a grid, ``tilt`` and ``rate`` pick the nearest member."""
        effect = Effect.named(self.rows, term)
        summaries = grid_member(self.effects(term, credibility=credibility), tilt=tilt, rate=rate)
        ax = ax or new_axes(8, 4)
        draw_effect(ax, effect.names[0], effect.axes, summaries, is_of_groups=effect.names[0] in group_names(self.rows))
        return ax

    def plot(
        self,
        name: str,
        *,
        by: str | None = None,
        tilt: float | None = None,
        rate: float | None = None,
        credibility: float = 0.9,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The interval against the column of this ``name``, for each level of any column ``by``; or a term's effect.

        The other variables are held as for `effects`. Each response is moved to where it would be there, so it keeps
        its place inside or outside its own interval.
        """
        rows = self.rows
        if name not in rows.table.columns:
            return self.plot_effect(name, tilt=tilt, rate=rate, credibility=credibility, ax=ax)
        axes = shown_axes(rows, name, by)
        draws = self._draws_at(rows.designs_at(grid_table(rows, axes), unshown_groups(rows, axes)))
        interval = grid_member(
            self._on_grid(with_midpoint_and_width(draws.summaries(credibility)), axes), tilt=tilt, rate=rate
        )
        moved = moved_responses(rows, self._draws_at, self._counted_responses(), axes)
        points = grid_member(self._by_row({"y": moved.y, "is_outside": moved.is_outside}, None), tilt=tilt, rate=rate)
        ax = ax or new_axes(8, 4)
        draw_interval(ax, axes, interval, moved._replace(y=points.y.values, is_outside=points.is_outside.values))
        ax.set(ylabel=plain_text(rows.response_name))
        return ax

    def _title(self) -> str:
        return f"{super()._title()}\n{self.rows}"

    def _run(self, problems: list[AdditiveProblem]) -> AdditiveRun:
        return AdditiveRun(
            problems=problems, sites=sites_of(self.rows), method=self.method, schedule=self.chains.schedule
        )

    def _refitted(self, training: Mask) -> list[Self]:
        """The pilot is fitted again to each fold's rows. The terms' bases depend on no response, and so are kept."""
        targets = self.targets
        designs = self.rows.designs
        assert targets.request is not None
        problems = []
        with self.chains.schedule.precision(), blas_threads_for(0):
            for kept in training:
                planner = AdditivePlanner(designs, targets.only(kept).y, self.plan.choices)
                plan, fold = planner.plan(targets.request, targets.restraint)
                problems.append(AdditiveProblem(designs=designs, plan=plan, targets=fold))
            chains = self._run(problems).fit(self._fold_draws)
        return [
            replace(self, chains=part, plan=problem.plan, targets=problem.targets)
            for part, problem in zip(chains.split(len(problems)), problems, strict=True)
        ]

    def _extended(self, draws: int) -> Chains[AdditiveDraws]:
        problem = AdditiveProblem(designs=self.rows.designs, plan=self.plan, targets=self.targets)
        with self.chains.schedule.precision(), blas_threads_for(0):
            return self._run([problem]).extend(self.chains, draws)

    def _check(self, member: int) -> Checks:
        designs = self.rows.designs
        prior = self.plan.prior
        moves = self._moves[member].reshape(-1, self._moves.shape[-1])
        observed = np.flatnonzero(self.targets.weights)
        picked = np.random.default_rng(0).choice(observed, min(len(observed), _CROSSING_ROWS), replace=False)
        some = root_draws(prior, designs, moves[None, None, spread_over(len(moves), _CROSSING_DRAWS)], None)
        crossing = crossing_share(np.diff(some.at(0, picked)[0], axis=1)[:, 0])
        mean_roots = root_draws(prior, designs, moves.mean(0)[None, None, None], None).at(0, slice(None))[0, 0]
        return self._checks(member, mean_roots, crossing, centre=prior.centre(designs), unit=self.plan.unit)
