"""What every fit offers, whatever its roots are."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Indices, Mask, NumpyOrJax
from rqr_jax.core.checks import FitWarning, as_response, check_size
from rqr_jax.inference.diagnostics import WATCHED_ROWS, Checks, ordered, spread_over
from rqr_jax.inference.mixing import Mixing, least_mixing
from rqr_jax.inference.prediction import RootMoments
from rqr_jax.inference.root_draws import ENDS, RootDraws, with_midpoint_and_width
from rqr_jax.inference.runaway import runaway_rows
from rqr_jax.inference.runner.chains import Chains, Descent
from rqr_jax.inference.targets import Targets
from rqr_jax.storage import archive
from rqr_jax.storage.atomic import FilePath

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from rqr_jax.inference.summary import Summary

# A fold's posterior gives only means and variances, which this many draws in each chain settle.
_MOST_FOLD_DRAWS = 400


def _share_inside(targets: Targets, lower: Floats, upper: Floats) -> float:
    return float(np.mean((lower <= targets.y) & (targets.y <= upper), where=targets.weights > 0))


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(ABC):
    """Draws of both roots from the generalized posterior ``prior·exp(−Σ rate·loss)``.

    The interval ``[lower, upper]`` holds a fraction ``coverage`` of the responses. A credible band says how
    well one of its ends is known. In a grid, every result has a leading ``tilt`` axis, ``rate`` axis, or both.
    """

    method: str
    targets: Targets
    chains: Chains
    checks: tuple[Checks, ...]
    _is_series: ClassVar[bool] = False

    @abstractmethod
    def _roots(self, X: ArrayLike | None, adjust: bool = False) -> RootDraws:
        """At the rows of ``X``, or else at the fitted ones."""

    def _summaries(self, X: ArrayLike | None, adjust: bool, credibility: float) -> dict[str, Floats]:
        return self._roots(X, adjust).summaries(credibility)

    def _moments(self, X: ArrayLike | None) -> RootMoments:
        """Shaped (members, rows)."""
        return self._roots(X).moments()

    @abstractmethod
    def _refitted(self, training: Mask) -> Sequence[Self]:
        """For each fold in ``training`` (folds, rows), this model fitted to those rows. One run fits them all."""

    @abstractmethod
    def _predicted_at(self, rows: Indices) -> Floats:
        """`predict_interval` at some of the fitted rows, shaped (members, rows, 2)."""

    def _parameters(self) -> dict[str, "xr.DataArray"]:
        return {} if self.targets.rate_prior is None else {"rate": self._learned_rate()}

    @abstractmethod
    def _extended(self, draws: int) -> Chains: ...

    @abstractmethod
    def _check(self, member: int) -> Checks: ...

    @property
    def coverage(self) -> float:
        return self.targets.coverage

    @property
    def exact(self) -> bool:
        """Whether the result is of the declared target, and not of an approximation to it."""
        return True

    @property
    def rate(self) -> "float | Floats | xr.DataArray":
        """The learning rate: a number, one per row, a grid's rates, or draws over (chain, draw) if it is learned."""
        if self.targets.rate_prior is not None:
            return self._learned_rate()
        rate = self.targets.axes.get("rate", self.targets.rate)
        return rate.copy() if rate.ndim else float(rate)

    def _learned_rate(self) -> "xr.DataArray":
        return self._labelled(self.targets.rate * self.chains.draws.rate_factor.astype(float), "chain", "draw")

    @property
    def tilt(self) -> float | Floats:
        """The tilt, in the units of ``y``, for each tilt of a grid: a number, or one per row if it was given so."""
        targets = self.targets
        tilts = targets.tilts[:: 1 if targets.rate_labels is None else len(targets.rate_labels)]
        tilts = tilts[:, 0] if tilts.shape[1] == 1 else tilts
        return tilts[0].copy() if targets.tilt_labels is None else tilts.copy()

    @property
    def row_tilts(self) -> "xr.DataArray":
        """The tilt of each fitted row, over ([tilt,] row). It differs from `tilt` if it follows the noise's scale."""
        return self._labelled(self.targets.row_tilts.copy(), "row", **self._row_labels())

    @property
    def problems(self) -> tuple[str, ...]:
        """What the checks found, in plain words. Empty for a sound fit."""
        axes = ([f"{name} {value:.4g}" for value in values] for name, values in self.targets.axes.items())
        labels = (f"{', '.join(member).capitalize()}: " if member else "" for member in product(*axes))
        of_members = [
            label + problem for label, checks in zip(labels, self.checks, strict=True) for problem in checks.problems()
        ]
        return (*of_members, *self.targets.problems)

    def _labelled(self, values: NumpyOrJax, *dims: str, **labels: ArrayLike) -> "xr.DataArray":
        """Name the axes of an array whose first is a grid's members. An axis with no ``labels`` is numbered."""
        import xarray as xr

        coords = {name: np.asarray(values) for name, values in self.targets.axes.items()}
        for dim, size in zip(dims, values.shape[1:], strict=True):
            coords[dim] = np.asarray(labels.get(dim, np.arange(size)))
        return xr.DataArray(values.reshape([len(axis) for axis in coords.values()]), coords, tuple(coords))

    def _attributes(self) -> dict[str, float]:
        # netCDF has no booleans.
        return {"coverage": self.coverage, "exact": int(self.exact)}

    def _row_labels(self) -> dict[str, np.ndarray]:
        return {}

    def _by_row(self, variables: Mapping[str, np.ndarray], X: object, *dims: str) -> "xr.Dataset":
        import xarray as xr

        labels = {"row": X.index.to_numpy()} if hasattr(X, "iloc") and hasattr(X, "index") else self._row_labels()
        labelled = {name: self._labelled(values, *dims, "row", **labels) for name, values in variables.items()}
        return xr.Dataset(labelled, attrs=self._attributes())

    def endpoints(self, X: ArrayLike | None = None, *, adjust: bool = True) -> "xr.Dataset":
        """The draws of ``lower`` and ``upper`` over ([tilt,] chain, draw, row), at the fitted rows or at ``X``.

        Under ``rate="auto"`` a static fit's spread gets the sandwich correction, unless ``adjust=False``. The
        means are the same either way.
        """
        roots = self._roots(X, adjust)
        remedy = "Pass fewer rows, or use interval(), which works in chunks."
        check_size(f"Every draw at {roots.rows:,} rows", 16 * math.prod(self.chains.shape) * roots.rows, remedy)
        lower, upper = np.empty((2, *self.chains.shape, roots.rows))
        for member in range(self.targets.members):
            lower[member], upper[member] = roots.ends(member, slice(None))
        return self._by_row({"lower": lower, "upper": upper}, X, "chain", "draw")

    def interval(self, X: ArrayLike | None = None, *, credibility: float = 0.9, adjust: bool = True) -> "xr.Dataset":
        """Summaries of `endpoints` over ([tilt,] row), computed a few rows at a time.

        ``lower``, ``upper``, ``midpoint`` and ``width`` are posterior means. Each end also has a deviation
        and a central credible band, such as ``lower_sd``, ``lower_low`` and ``lower_high``; a mode has neither.
        """
        summaries = with_midpoint_and_width(self._summaries(X, adjust, credibility))
        if self.method == "map":
            summaries = {name: summaries[name] for name in (*ENDS, "midpoint", "width")}
        return self._by_row(summaries, X)

    def predict_interval(self, X: ArrayLike | None = None) -> Floats:
        """The interval for a new response at each row, shaped ([tilt,] rows, 2).

        `interval` is for responses given the roots. This one also allows for how little the roots are known: it has
        the same midpoint, and the half-width ``√(E[h]² + q²·Var[m])`` with ``q = Φ⁻¹((1 + coverage)/2)``. A mode has no
        variance, and so gets no allowance.
        """
        return self._by_member(self._moments(X).predicted(self.coverage))

    def _by_member(self, values: Floats) -> Floats:
        return values.reshape(*map(len, self.targets.axes.values()), *values.shape[1:])

    def losses(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> "xr.Dataset":
        """The RQR loss at zero tilt, of the fitted responses or of ``y`` at the rows of ``X``.

        ``per_draw`` is its mean over the rows, for each draw. ``per_row`` is its mean over the draws, which for a
        series is the loss at each time. It is NaN where the response is missing.
        """
        if X is not None and y is None:
            raise ValueError("Pass y, the responses at the rows of X.")
        roots = self._roots(X)
        responses = self._counted_responses() if y is None else as_response(y, roots.rows)
        if np.isnan(responses).all():
            raise ValueError("y has no observed response to take the loss of.")
        losses = roots.losses(responses, self.coverage)
        by_row = self._by_row({"per_row": losses.per_row}, X)
        return by_row.assign(per_draw=self._labelled(losses.per_draw, "chain", "draw"))

    def cross_validate(
        self,
        folds: int | ArrayLike = 5,
        clusters: ArrayLike | None = None,
        *,
        origins: int | ArrayLike | None = None,
        horizon: int = 1,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """The held-out ``coverage``, ``width``, ``rqr_loss`` and ``interval_score`` of `predict_interval`, by tilt.

        The model is fitted again without each fold's responses, and all the folds run as one compiled program.

        Args:
            folds: how many, or each row's fold. For a series, a fold's values are blanked.
            clusters: a label for each row. Rows with one label are held out together.
            origins: to judge a series' forecasts instead: the numbers of the rows from which to forecast, or how many
                of them to spread over the second half. Each forecast is judged on ``horizon`` steps.
            seed: for dealing the rows into folds.
        """
        from rqr_jax.inference import splits, validation  # They load pandas, which a mode does without.

        request = splits.SplitRequest(
            folds=folds, clusters=self._clusters(clusters), origins=origins, horizon=horizon, seed=seed
        )
        return validation.cross_validation_table(self, request)

    def _clusters(self, given: ArrayLike | None) -> ArrayLike | None:
        """Each row's label, for a posterior that knows its columns by name."""
        return given

    def _counted_responses(self) -> Floats:
        """NaN where a row was left out."""
        if not len(self.targets.y):
            raise ValueError("This posterior was saved without its rows. Fit it again to judge it on them.")
        return np.where(self.targets.weights > 0, self.targets.y, np.nan)

    @property
    def _fold_draws(self) -> int:
        return min(self.chains.drawn, _MOST_FOLD_DRAWS)

    def _watched(self, member: int) -> Floats:
        """The roots at a few rows, shaped (chain, draw, 2, rows): what the convergence checks look at."""
        roots = self._roots(None)
        return roots.at(member, spread_over(roots.rows, WATCHED_ROWS))

    def _mixing(self, member: int) -> Mixing:
        if self.method == "map":
            return Mixing(r_hat=np.nan, ess_bulk=np.nan, ess_tail=np.nan)
        first, second = self._watched(member).transpose(2, 3, 0, 1)
        ends = np.empty((2, *first.shape))
        np.minimum(first, second, out=ends[0])
        np.maximum(first, second, out=ends[1])
        return least_mixing(ends.reshape(-1, *first.shape[1:]))

    def _checks(self, member: int, mean_roots: Floats, crossing: float, centre: Floats, unit: float) -> Checks:
        """One member's findings, from its mean roots (2, rows), and the data's centre and residual deviation."""
        targets = self.targets
        lower, upper = ordered(mean_roots)
        observed = targets.weights > 0
        # A noisy row's roots lie far out. A quiet row's may stray from the pilot's by many of its own deviations.
        scale = 1.0 if targets.tilt_scale is None else np.maximum(targets.tilt_scale, 1)
        runaway = runaway_rows((mean_roots - centre) / scale, ((targets.loss_y - centre) / scale)[observed], unit)
        coverage_error = np.sqrt(targets.coverage * (1 - targets.coverage) / observed.sum())
        diverging = self.chains.draws.diverging
        state = self.chains.state
        mixing = self._mixing(member)
        return Checks(
            tilt=float(targets.mean_tilts[member]),
            admissible_tilts=targets.admissible_tilts,
            coverage=_share_inside(targets, lower, upper),
            least_coverage=float(targets.coverage - 0.05 - 3 * coverage_error),
            width=float(np.mean(upper - lower, where=observed)),
            r_hat=mixing.r_hat,
            ess_bulk=mixing.ess_bulk,
            ess_tail=mixing.ess_tail,
            crossing=crossing,
            runaway_rows=int(np.sum(runaway & observed)) if targets.tilts[member].any() else 0,
            divergences=0 if diverging is None else int(diverging[member].sum()),
            converged=bool(state.converged[member]) if isinstance(state, Descent) else True,
        )

    def _checked(self) -> Self:
        with np.errstate(invalid="ignore", over="ignore"):
            return replace(self, checks=tuple(map(self._check, range(self.targets.members))))

    def _warned(self, stacklevel: int) -> Self:
        if self.problems:
            warnings.warn("\n".join(self.problems), FitWarning, stacklevel=stacklevel)
        return self

    def _reported_checks(self) -> tuple[Checks, ...]:
        """With the coverage and width of `interval` itself, which a fit's own checks only approximate."""
        checks = self.checks
        if self.method != "map" and np.isnan(checks[0].ess):
            # The first release stored no effective sizes.
            checks = tuple(replace(own, **self._mixing(member)._asdict()) for member, own in enumerate(checks))
        if not len(self.targets.y):
            return checks
        moments = self._moments(None)
        return tuple(
            replace(
                own,
                coverage=_share_inside(self.targets, midpoint - half_width, midpoint + half_width),
                width=2 * float(half_width.mean()),
            )
            for own, midpoint, half_width in zip(checks, moments.midpoint, moments.half_width, strict=True)
        )

    def summary(self) -> "Summary":
        """For each tilt, the fitted rows' coverage and mean width, and the checks; then the parameters."""
        from rqr_jax.inference import summary  # It loads pandas, which a mode does without.

        with np.errstate(invalid="ignore", over="ignore"):
            reported = replace(self, checks=self._reported_checks())
        return summary.Summary(
            title=self._title(),
            checks=summary.checks_table(self.targets, reported.checks),
            parameters=summary.parameters_table(self._parameters()),
            problems=reported.problems,
        )

    def _arviz_draws(self) -> dict[str, "xr.DataArray"]:
        return self._parameters()

    def to_arviz(self) -> "xr.DataTree":
        """The raw draws as a tree, which ArviZ 1 takes as it is and ArviZ 0.23 through ``from_datatree``.

        It has no log-likelihood, because the loss is none.
        """
        import xarray as xr

        groups = {"posterior": self._arviz_draws()}
        if self.chains.draws.diverging is not None:
            groups["sample_stats"] = {"diverging": self._labelled(self.chains.draws.diverging, "chain", "draw")}
        tree = {
            name: xr.Dataset(group, attrs=self._attributes()).transpose("chain", "draw", ...)
            for name, group in groups.items()
        }
        if len(self.targets.y):
            tree["observed_data"] = xr.Dataset({"y": ("row", self.targets.y.copy())}, self._row_labels())
        return xr.DataTree.from_dict(tree)

    def resume(self, draws: int = 1000) -> Self:
        """A new posterior with ``draws`` more draws a chain, equal to one longer run."""
        if self.method == "map":
            raise ValueError("A fit with method='map' is one point, and has no chain to resume.")
        draws = self.chains.schedule.checked_draws(draws, self.chains.drawn)
        return replace(self, chains=self._extended(draws))._checked()._warned(stacklevel=3)

    def save(self, path: FilePath) -> None:
        """Write the draws and the data, so that `rqr.load` gives a posterior that can resume."""
        archive.write(path, self)

    def _title(self) -> str:
        members, chains, draws = self.chains.shape
        method = self.method if self.exact else f"{self.method} (not exact)"
        size = "the mode" if self.method == "map" else f"{chains} chains of {draws:,} draws"
        return f"{type(self).__name__}: coverage {self.coverage:g}, {method}, {members} target(s), {size}"

    def __repr__(self) -> str:
        return f"<{self._title()}>"
