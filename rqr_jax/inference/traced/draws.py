"""The roots and the sites of a traced model at every draw, which are computed from the positions when asked for."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import Floats, NumpyOrJax, RowSelection
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.streaming import Stream
from rqr_jax.inference.traced.bound import BoundModel, at_each_draw
from rqr_jax.inference.traced.new_rows import NewArguments, appended, roots_given
from rqr_jax.kernels.traced.model import TracedModel
from rqr_jax.kernels.traced.program import Program
from rqr_jax.kernels.traced.reading import SiteValues
from rqr_jax.runtime.compiling import jit_quickly

# In residual deviations.
_MOST_CHANGE = 0.05


class _Draw(NamedTuple):
    position: NumpyOrJax
    seed: NumpyOrJax


class _Rows(NamedTuple):
    """Some of the model's own rows, or else of its ``predictor``'s."""

    model: TracedModel
    predictor: Program | None
    indices: NumpyOrJax
    centre: NumpyOrJax


def _root_values(draws: _Draw, rows: _Rows) -> Array:
    def all_roots(draw: _Draw) -> Array:
        reading = rows.model.at(jnp.asarray(draw.position))
        return reading.loss.roots if rows.predictor is None else rows.predictor(reading.latent, draw.seed)

    count = jax.eval_shape(jax.vmap(all_roots), draws).shape[-1]
    return at_each_draw(lambda draw: all_roots(draw)[:, rows.indices] - rows.centre, draws, count).swapaxes(0, 1)


_compiled_root_values = jit_quickly(_root_values)


def _site_values(names: tuple[str, ...], model: TracedModel, positions: NumpyOrJax) -> SiteValues:
    def chosen(position: Array) -> SiteValues:
        reading = model.at(position)
        return {name: (reading.latent | reading.deterministic)[name] for name in names}

    return at_each_draw(chosen, positions, len(jax.eval_shape(model.at, model.blank_position).loss.y))


_compiled_site_values = jit_quickly(_site_values, static_argnums=(0,))


class ModelDraws(NamedTuple):
    """``positions`` are shaped (member, chain, draw, size). ``centre`` is near the roots at each fitted row."""

    bound: BoundModel
    positions: Floats
    schedule: Schedule
    centre: Floats

    def _draws(self, member: int) -> _Draw:
        positions = self.positions[member].reshape(-1, self.positions.shape[-1])
        return _Draw(position=positions, seed=np.arange(len(positions), dtype=np.uint32))

    def _values(self, draws: _Draw, rows: _Rows) -> Floats:
        with self.schedule.precision():
            return np.add(jax.device_get(_compiled_root_values(draws, rows)), rows.centre, dtype=float)

    def _root_draws(self, predictor: Program | None, first: int, centre: Floats) -> RootDraws:
        """At as many rows from the ``first`` as there are in ``centre``."""
        shape = self.positions.shape[:3]
        indices = np.arange(first, first + len(centre), dtype=np.int32)
        centre = centre.astype(self.schedule.dtype)

        def stream(member: int, part: RowSelection) -> Stream:
            rows = _Rows(model=self.bound.model, predictor=predictor, indices=indices[part], centre=centre[part])
            return Stream(
                function=_root_values, by_draw=self._draws(member), by_row=rows, centre=centre[part].astype(float)
            )

        def at(member: int, part: RowSelection) -> Floats:
            own = stream(member, part)
            return np.moveaxis(self._values(own.by_draw, own.by_row).reshape(2, *shape[1:], -1), 0, 2)

        dtype = self.schedule.dtype
        return RootDraws(shape=shape, rows=len(centre), at=at, stream=stream, computes_every_row=True, dtype=dtype)

    def roots(self) -> RootDraws:
        return self._root_draws(None, 0, self.centre)

    def roots_at(self, new: NewArguments, observed: np.ndarray, unit: float) -> RootDraws:
        bound = self.bound
        one = self._replace(positions=self.positions[:1, :1, -1:])
        with self.schedule.precision():
            later = appended(bound.call, new, bound.loss.y, bound.loss.length)
            latent = jax.eval_shape(bound.model.at, bound.model.blank_position).latent
            predictor = Program.of(partial(roots_given, later.call), latent, np.uint32(0))
            rows = jax.eval_shape(predictor.__call__, latent, np.uint32(0)).shape[1]
        fitted = len(self.centre)
        if rows <= fitted:
            raise ValueError(f"With the new rows after the {fitted:,} fitted ones, the model has only {rows:,} roots.")
        roots = one._root_draws(predictor, 0, np.zeros(rows)).at(0, slice(None))[0, 0]
        change = np.abs(roots[:, :fitted] - one.roots().at(0, slice(None))[0, 0])[:, observed]
        if not (later.has_changed or change.max() <= _MOST_CHANGE * unit):
            raise ValueError(
                "Adding the new rows changes the model's roots at the fitted ones, so its sites would mean something "
                "else there. Standardize columns and number groups outside the model, or fit it with the new rows "
                "included and NaN as their responses."
            )
        if len(blank := np.flatnonzero(~np.isfinite(roots[:, fitted:]).all(0))):
            raise ValueError(
                f"The roots are not finite at new row {blank[0]}. Pass every argument that they depend on."
            )
        return self._root_draws(predictor, fitted, roots[:, fitted:].mean(0))

    def site_sizes(self) -> dict[str, int]:
        """Of the latent sites, and then of the deterministic ones."""
        model = self.bound.model
        with self.schedule.precision():
            reading = jax.eval_shape(model.at, model.blank_position)
        return {name: math.prod(like.shape) for name, like in (reading.latent | reading.deterministic).items()}

    def sites(self, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Each shaped (member, chain, draw, ...)."""
        shape = self.positions.shape
        with self.schedule.precision():
            values = _compiled_site_values(names, self.bound.model, self.positions.reshape(-1, shape[-1]))
        return {name: np.array(values[name]).reshape(*shape[:3], *values[name].shape[1:]) for name in names}
