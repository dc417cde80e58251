"""The pilot of a traced model: its own prior and roots, fitted by Gauss–Newton steps as if the noise were normal.

The midpoint is regressed on the responses, and the half-width on the residuals' sizes, so the roots end up in order.
The prior is averaged over draws from the last step's Gaussian. Otherwise a group scale would collapse to zero.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rqr_jax.core.arrays import BothRoots, PerRow, Scalar
from rqr_jax.core.loss import both_roots, half_width_of, loss, midpoint_of
from rqr_jax.kernels.traced.curvature import Curvature, Linearized, Normals, Solution, Vectors, is_dense, solution
from rqr_jax.kernels.traced.model import Position, TracedModel

_FEWEST_STEPS = 4
_MOST_STEPS = 80
_DRAWS = {True: 16, False: 4}  # With the whole curvature, and with its diagonal.
_PROBES = 16
# Each step tries these shares of its move.
_SHARES = (0.0, *(0.5**power for power in range(12)))
_TOLERANCE = 0.01
# A constrained site is sampled as a logarithm or a logit, whose deviation is a few units at most.
_LEAST_BOUNDED_CURVATURE = 0.1
# As shares of the mean half-width.
_LEAST_SCALE = 0.2
# The squared coefficient of variation of a normal variate's size.
_SIZE_VARIATION = math.pi / 2 - 1
# As a share of the rows.
MOST_FREEDOM = 0.8


class PilotRows(NamedTuple):
    """``y`` is 0 where the ``weights`` are. With no ``scale``, the noise follows the model's own half-width."""

    y: PerRow
    weights: PerRow
    scale: PerRow | None
    coverage: Scalar
    is_bounded: Array  # Which entries of a position are of constrained sites.

    def mean(self, values: PerRow) -> Scalar:
        return jnp.sum(jnp.where(self.weights > 0, values, 0)) / jnp.count_nonzero(self.weights)


class PilotFit(NamedTuple):
    """The curvature is that of sites with the precision ``weights/(sd·scale)²`` on each root.

    ``shifts`` are the steps that raise the midpoint, and that widen the half-width, by the ``scale``.
    """

    position: Position
    roots: BothRoots
    rate: PerRow | None
    scale: PerRow
    sd: Scalar
    freedom: Array  # That the midpoint takes, and the half-width.
    curvature: Curvature
    shifts: Vectors
    roughness: Scalar  # The deviation, over draws, of the energy from the Gaussian's.
    is_steady: Array | None  # The entries by which the roots' derivative is the same at a draw.


class _Search(NamedTuple):
    fit: PilotFit
    spread: Vectors
    steps: Array
    change: Scalar


class _Regression(NamedTuple):
    """A step fits the roots to those ``wanted``, with these ``weights``. ``losses`` are the rows' before it."""

    scale: PerRow
    sd: Scalar
    weights: PerRow
    wanted: BothRoots
    losses: PerRow


def _scale(rows: PilotRows, half_width: PerRow, freedom: Scalar) -> PerRow:
    """With mean 1, and shrunk towards that by as much as it would vary by chance."""
    if rows.scale is not None:
        return rows.scale / rows.mean(rows.scale)
    sizes = jnp.maximum(half_width, _LEAST_SCALE * rows.mean(jnp.abs(half_width)) + jnp.finfo(half_width.dtype).tiny)
    logs = jnp.log(sizes) - rows.mean(jnp.log(sizes))
    by_chance = _SIZE_VARIATION * freedom / jnp.count_nonzero(rows.weights)
    scale = jnp.exp(logs * jnp.maximum(1 - by_chance / (rows.mean(logs**2) + 1e-12), 0))
    return scale / rows.mean(scale)


class _Problem:
    def __init__(self, model: TracedModel, rows: PilotRows, start: Position) -> None:
        self.model = model
        self.rows = rows
        self.count = jnp.count_nonzero(rows.weights).astype(start.dtype)
        self.order = jnp.where(rows.mean(jnp.asarray(half_width_of(model.at(start).loss.roots))) < 0, -1, 1)
        self.is_dense = is_dense(len(start), len(rows.y))
        site_key, root_key = jax.random.split(jax.random.key(0))
        draws = _DRAWS[self.is_dense]
        self.normals = Normals(
            by_site=jax.random.normal(site_key, (draws, len(start)), start.dtype),
            by_root=None if self.is_dense else jax.random.normal(root_key, (_PROBES, 2, len(rows.y)), start.dtype),
        )

    def roots(self, position: Position) -> BothRoots:
        return self.model.at(position).loss.roots

    def prior_energy(self, position: Position, losses: PerRow) -> Scalar:
        """A rate that depends on the sites is held by the rows' ``losses``, as they stand."""
        reading = self.model.at(position)
        if reading.loss.rate is None or not self.model.varies("rate"):
            return reading.energy
        return reading.energy + jnp.sum(self.rows.weights * reading.loss.rate * losses)

    def is_steady(self, search: _Search) -> Array:
        probe = jax.random.normal(jax.random.key(1), (2, len(self.rows.y)), search.spread.dtype)
        points = search.fit.position + jnp.stack([0 * search.spread[0], search.spread[0]])
        here, there = jax.vmap(jax.grad(lambda at: jnp.vdot(probe, self.roots(at))))(points)
        return jnp.abs(there - here) < _TOLERANCE * jnp.abs(here)

    def regression(self, fit: PilotFit, roots: BothRoots) -> _Regression:
        rows = self.rows
        spare = 1 - jnp.minimum(fit.freedom[0] / self.count, MOST_FREEDOM)
        residuals = (rows.y - midpoint_of(roots)) / jnp.sqrt(spare)
        # Half a step, since the scale and the fit that it weighs can chase each other.
        scale = jnp.sqrt(fit.scale * _scale(rows, self.order * half_width_of(roots), fit.freedom[1]))
        scale /= rows.mean(scale)
        spread_of_y = jnp.sqrt(rows.mean((rows.y - rows.mean(rows.y)) ** 2))
        least_sd = 100 * jnp.finfo(scale.dtype).eps * (jnp.abs(rows.y).max() + 1e-10)
        # Residuals larger than the responses' own spread come from a poor start, and would let the prior keep it.
        cap = jnp.minimum(spread_of_y / (jnp.sqrt(rows.mean(residuals**2)) + least_sd), 1)
        sd = jnp.maximum(cap * jnp.sqrt(rows.mean((residuals / scale) ** 2)), least_sd)
        edge = jax.scipy.stats.norm.ppf((1 + rows.coverage) / 2)
        return _Regression(
            scale=scale,
            sd=sd,
            weights=rows.weights / (sd * scale) ** 2 / 2,  # Half for each root gives the midpoint all of it.
            wanted=jnp.asarray(both_roots(rows.y, self.order * edge * math.sqrt(math.pi / 2) * jnp.abs(residuals))),
            losses=loss(rows.y, roots[0], roots[1], rows.coverage),
        )

    def mean_prior_energy(self, position: Position, spread: Vectors, regression: _Regression) -> Scalar:
        points = jnp.concat([position + spread, position - spread])
        return jnp.mean(jax.vmap(self.prior_energy, (0, None))(points, regression.losses))

    def energy(self, position: Position, spread: Vectors, regression: _Regression) -> Scalar:
        squares = regression.weights * (self.roots(position) - regression.wanted) ** 2
        return self.mean_prior_energy(position, spread, regression) + jnp.sum(squares) / 2

    def moved(self, search: _Search, regression: _Regression, found: Solution) -> tuple[Position, Scalar]:
        """The best point along the Gauss–Newton step, and how far the energy falls there."""
        # A group scale waits until the groups have left their common start.
        move = jnp.where(found.reaches_roots | (search.steps > 1), found.solved[0], 0)
        move = jnp.where(self.rows.is_bounded & ~found.reaches_roots, jnp.clip(move, -1, 1), move)
        tried = search.fit.position - jnp.array(_SHARES)[:, None] * move
        energies = jnp.nan_to_num(
            jax.lax.map(lambda at: self.energy(at, search.spread, regression), tried), nan=jnp.inf
        )
        return tried[jnp.argmin(energies)], energies[0] - energies.min()

    def roughness(self, position: Position, regression: _Regression, draws: Vectors) -> Scalar:
        energies = jax.lax.map(lambda draw: self.energy(position + draw, 0 * draw[None], regression), draws)
        return jnp.std(energies - jnp.sum(self.normals.by_site**2, axis=1) / 2)

    def step(self, search: _Search) -> _Search:
        fit = search.fit
        roots, push = jax.linearize(self.roots, fit.position)
        regression = self.regression(fit, roots)
        scale = regression.scale
        weights = regression.weights
        prior_slope = partial(jax.grad(self.mean_prior_energy), regression=regression)
        _, bend = jax.linearize(lambda at: prior_slope(at, search.spread[:1]), fit.position)
        floor = _LEAST_BOUNDED_CURVATURE * self.rows.is_bounded
        linear = Linearized(push=push, bend=bend, weights=weights, floor=floor)
        slope = prior_slope(fit.position, search.spread) + linear.pull(weights * (roots - regression.wanted))
        shifts = jnp.stack([both_roots(scale, 0 * scale), both_roots(0 * scale, self.order * scale)])
        vectors = jnp.concat([slope[None], jax.vmap(linear.pull)(weights * shifts)])
        found = solution(linear, vectors, self.normals, has_paths=bool(self.model.blocks.paths))

        position, fall = self.moved(search, regression, found)
        draws = jnp.where(self.rows.is_bounded, jnp.clip(found.draws, -1, 1), found.draws)
        # The first step only nudges the sites that the roots do not feel yet, which may be at a saddle.
        nudged = fit.position + jnp.where(found.reaches_roots, 0, draws[0] / 2)
        drawn_roots = jax.vmap(push)(found.draws)
        sides = jnp.stack([midpoint_of(drawn_roots), half_width_of(drawn_roots)])
        fitted = fit._replace(
            position=jnp.where(search.steps == 0, nudged, position),
            scale=scale,
            sd=regression.sd,
            freedom=2 * jnp.mean(sides**2 @ weights, axis=1),
            curvature=found.curvature._replace(of_roots=2 * found.curvature.of_roots),
            shifts=found.solved[1:],
            roughness=self.roughness(fit.position, regression, found.draws),
        )
        rescaling = jnp.abs(jnp.log(regression.sd * scale / (fit.sd * fit.scale))).max()
        change = fall / (1 + fitted.freedom.sum() / 10) + rescaling
        return _Search(fit=fitted, spread=draws * found.reaches_roots, steps=search.steps + 1, change=change)


def fit_pilot(model: TracedModel, rows: PilotRows, start: Position) -> PilotFit:
    problem = _Problem(model, rows, start)
    size = (len(start),) * (2 if problem.is_dense else 1)
    zeros = partial(jnp.zeros, dtype=start.dtype)
    blank = PilotFit(
        position=start,
        roots=zeros((2, len(rows.y))),
        rate=None,
        scale=_scale(rows, zeros(len(rows.y)) + 1, zeros(())),
        sd=zeros(()) + 1,
        freedom=zeros(2),
        curvature=Curvature(prior=zeros(size), of_roots=zeros((2, *size))),
        shifts=zeros((2, len(start))),
        roughness=zeros(()),
        is_steady=None,
    )

    def goes_on(search: _Search) -> Array:
        return (search.steps < _FEWEST_STEPS) | ((search.change > _TOLERANCE) & (search.steps < _MOST_STEPS))

    first = _Search(fit=blank, spread=0 * problem.normals.by_site, steps=jnp.int32(0), change=zeros(()))
    end = jax.lax.while_loop(goes_on, problem.step, first)
    at_end = model.at(end.fit.position).loss
    return end.fit._replace(roots=at_end.roots, rate=at_end.rate, is_steady=problem.is_steady(end))
