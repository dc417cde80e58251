"""The posterior of a user's own NumPyro model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import numpy as np

from rqr_jax.core.arrays import Floats, Indices, Mask, NumpyOrJax, RowSelection
from rqr_jax.core.checks import check_size
from rqr_jax.inference.diagnostics import Checks, crossing_share, ordered, spread_over
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.inference.runner.chains import Chains
from rqr_jax.inference.runner.draws import TracedDraws
from rqr_jax.inference.streaming import Stream
from rqr_jax.inference.targets import Targets
from rqr_jax.inference.traced.bound import BoundModel
from rqr_jax.inference.traced.draws import ModelDraws
from rqr_jax.inference.traced.methods import TracedRun
from rqr_jax.inference.traced.new_rows import NewArguments
from rqr_jax.kernels.traced.reading import ModelCall
from rqr_jax.kernels.traced.structure import Blocks
from rqr_jax.storage.atomic import FilePath
from rqr_jax.storage.records import storable

if TYPE_CHECKING:
    import xarray as xr

_CHECKED_VALUES = 2**19
# A larger site has an entry for each row or each time, which a summary leaves to `samples`.
_MOST_SUMMARIZED = 100
_FEWEST_FOLD_DRAWS = 50


@storable("recorded-draws")
class Recorded(NamedTuple):
    """What a file holds in place of the model, which is code. The ``roots`` are less the pilot's centre."""

    roots: np.ndarray  # (member, chain, draw, 2, rows)
    sites: dict[str, np.ndarray]
    factor: str | None


def _by_root(roots: NumpyOrJax, _: None) -> NumpyOrJax:
    return roots.swapaxes(0, 1)


def _new_arguments(args: tuple, kwargs: dict[str, object]) -> object:
    """One argument stays as it is, so that a frame's index labels the rows."""
    if kwargs or len(args) > 1:
        return NewArguments(args, kwargs)
    return args[0] if args else None


@storable("numpyro-posterior")
@dataclass(frozen=True, repr=False, eq=False)
class NumPyroPosterior(Posterior):
    """What `rqr.sample_model` returns.

    Where other posteriors take ``X``, this one takes the model's own arguments for the new rows. The responses and
    any argument with no rows may be left out. Where there is room for only one ``X``, pass them as a tuple.
    """

    chains: Chains[TracedDraws]
    source: BoundModel | Recorded
    centre: Floats
    unit: float
    reference_rate: Floats | None
    blocks: Blocks | None

    @property
    def _bound(self) -> BoundModel:
        if isinstance(self.source, Recorded):
            raise ValueError("A saved posterior holds no code. Give it its model back with with_model(model, ...).")
        return self.source

    @property
    def _draws(self) -> ModelDraws:
        positions = np.asarray(self.chains.draws.position)
        return ModelDraws(bound=self._bound, positions=positions, schedule=self.chains.schedule, centre=self.centre)

    def _roots(self, X: object, adjust: bool = False) -> RootDraws:
        if X is not None:
            new = X if isinstance(X, NewArguments) else NewArguments(X if isinstance(X, tuple) else (X,), {})
            return self._draws.roots_at(new, self.targets.weights > 0, self.unit)
        if not isinstance(source := self.source, Recorded):
            return self._draws.roots()

        def stream(member: int, rows: RowSelection) -> Stream:
            roots = source.roots[member].reshape(-1, *source.roots.shape[-2:])[..., rows]
            return Stream(function=_by_root, by_draw=roots, by_row=None, centre=self.centre[rows])

        # Summarized as they were before saving, so that the bands come out the same.
        return RootDraws.streaming(self.chains.shape, len(self.centre), stream)._replace(computes_every_row=True)

    def endpoints(self, *args: object, adjust: bool = True, **kwargs: object) -> "xr.Dataset":  # type: ignore[override]
        """`Posterior.endpoints`, at the fitted rows or at new arguments of the model."""
        return super().endpoints(_new_arguments(args, kwargs))  # type: ignore[arg-type]

    def interval(self, *args: object, credibility: float = 0.9, adjust: bool = True, **kwargs: object) -> "xr.Dataset":  # type: ignore[override]
        """`Posterior.interval`, at the fitted rows or at new arguments of the model."""
        return super().interval(_new_arguments(args, kwargs), credibility=credibility)  # type: ignore[arg-type]

    def predict_interval(self, *args: object, **kwargs: object) -> Floats:  # type: ignore[override]
        """`Posterior.predict_interval`, at the fitted rows or at new arguments of the model."""
        return super().predict_interval(_new_arguments(args, kwargs))  # type: ignore[arg-type]

    def _predicted_at(self, rows: Indices) -> Floats:
        return self._moments(None).predicted(self.coverage)[:, rows]

    def _site_sizes(self) -> dict[str, int]:
        if isinstance(self.source, Recorded):
            return {name: math.prod(values.shape[3:]) for name, values in self.source.sites.items()}
        return self._draws.site_sizes()

    def _site_draws(self, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        sizes = self._site_sizes()
        if unknown := [name for name in names if name not in sizes]:
            raise ValueError(f"The model has no site {unknown[0]!r}. Its sites are {list(sizes)}.")
        size = 8 * math.prod(self.chains.shape) * sum(sizes[name] for name in names)
        check_size(f"Every draw of {len(names):,} site(s)", size, "Ask samples() for some of them by name.")
        if isinstance(self.source, Recorded):
            return {name: self.source.sites[name].copy() for name in names}
        return self._draws.sites(names)

    def _labelled_sites(self, names: tuple[str, ...]) -> dict[str, "xr.DataArray"]:
        # A slash in a name would make a group of a netCDF file.
        by_label = {name.replace("/", "÷"): values for name, values in self._site_draws(names).items()}
        return {
            label: self._labelled(values, "chain", "draw", *(f"{label}_dim_{axis}" for axis in range(values.ndim - 3)))
            for label, values in by_label.items()
        }

    def samples(self, *names: str) -> "xr.Dataset":
        """The draws, over ([tilt,] chain, draw, ...), of these sites or else of all, deterministic ones included."""
        import xarray as xr

        return xr.Dataset(self._labelled_sites(names or tuple(self._site_sizes())), attrs=self._attributes())

    def _parameters(self) -> dict[str, "xr.DataArray"]:
        return self._labelled_sites(
            tuple(name for name, size in self._site_sizes().items() if size <= _MOST_SUMMARIZED)
        )

    def _arviz_draws(self) -> dict[str, "xr.DataArray"]:
        return self._labelled_sites(tuple(self._site_sizes()))

    def _run(self, targets: Targets) -> TracedRun:
        return TracedRun(
            model=self._bound.model,
            targets=targets,
            reference_rate=self.reference_rate,
            method=self.method,
            blocks=self.blocks,
            schedule=self.chains.schedule,
        )

    def _refitted(self, training: Mask) -> list[Self]:
        """A fold is the same model with a rate of 0 at the held-out rows. The rates and the tilts are kept."""
        folds = [self.targets.only(kept) for kept in training]
        schedule = self.chains.schedule
        most_stored = max((schedule.most_stored or self._fold_draws) // len(folds), _FEWEST_FOLD_DRAWS)
        run = self._run(self.targets.stacked(folds))._replace(schedule=replace(schedule, most_stored=most_stored))
        whitening = jax.tree.map(lambda values: np.concatenate([values] * len(folds)), self.chains.gaussian)
        with schedule.precision():
            parts = run.fit(whitening, self._fold_draws).split(len(folds))
        return [replace(self, chains=part, targets=fold) for part, fold in zip(parts, folds, strict=True)]

    def _extended(self, draws: int) -> Chains[TracedDraws]:
        with self.chains.schedule.precision():
            return self._run(self.targets).extend(self.chains, draws)

    def _check(self, member: int) -> Checks:
        draws = self._draws
        positions = draws.positions[member].reshape(-1, draws.positions.shape[-1])
        some = positions[spread_over(len(positions), max(_CHECKED_VALUES // len(self.centre), 32))]
        roots = draws._replace(positions=some[None, None]).roots().at(0, slice(None))[0]
        crossing = crossing_share((roots[:, 0] - roots[:, 1])[:, self.targets.weights > 0])
        mean_ends = np.stack([end.mean(0) for end in ordered(roots)])
        return self._checks(member, mean_ends, crossing, self.centre, self.unit)

    def save(self, path: FilePath) -> None:
        """Write the draws of the sites, and of the roots at the fitted rows. The model is code, and is not written.

        The posterior that `rqr.load` gives needs `with_model` to predict, resume or cross-validate.
        """
        Posterior.save(self if isinstance(self.source, Recorded) else replace(self, source=self._recorded()), path)

    def _recorded(self) -> Recorded:
        draws = self._draws.roots()
        size = 8 * math.prod(draws.shape) * draws.rows
        check_size(f"Every draw at {draws.rows:,} rows", size, "Fit fewer tilts or draws, or keep samples() instead.")
        roots = [(draws.at(member, slice(None)) - self.centre).astype(np.float32) for member in range(draws.shape[0])]
        sites = self._site_draws(tuple(self._site_sizes()))
        return Recorded(roots=np.stack(roots), sites=sites, factor=self._bound.call.factor)

    def with_model(self, model: Callable[..., object], /, *args: object, **kwargs: object) -> Self:
        """A posterior that was loaded from a file, with the model and the arguments that it was fitted to."""
        factor = self.source.factor if isinstance(self.source, Recorded) else self.source.call.factor
        with self.chains.schedule.precision():
            bound = BoundModel.of(ModelCall(model=model, args=args, kwargs=kwargs, factor=factor), None)
        joined = replace(self, source=bound)
        is_alike = bound.model.size == self.chains.draws.position.shape[-1]
        is_alike = is_alike and np.array_equal(bound.loss.counted_y, self.targets.y, equal_nan=True)
        if not (is_alike and np.allclose(joined._watched(0), self._watched(0), 0, 0.05 * self.unit, equal_nan=True)):
            raise ValueError("This model and these arguments do not give the roots that the posterior was fitted to.")
        return joined
