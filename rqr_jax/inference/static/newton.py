"""Newton's method on the smoothed loss: a Gaussian close to the posterior, or, as the smoothing falls, its mode.

On NumPy arrays it runs eagerly, and on a device's as one program. Every array has a leading axis for the members
of a grid. Positions are in the kernels' coordinates, where the posterior is roughly standard normal.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.loss import product_of, smoothed_loss, smoothed_slopes
from rqr_jax.core.target import Target
from rqr_jax.kernels.static.row_blocks import RowBlock, RowBlocks, joined, own_blocks, root_variances
from rqr_jax.population.anchors import normal_edge
from rqr_jax.runtime.loops import eager_or_compiled, scan, while_loop

_LEAST_CURVATURE = 1e-3
_MOST_GAUSSIAN_STEPS = 40
_MOST_MODE_STEPS = 300
_MOST_RETREATS = 12
# In posterior deviations. The last bandwidth leaves the mode off by about as much.
_LAST_BANDWIDTH = 1 / 1000
_BANDWIDTH_RATIO = 5.7
# The posterior's tails are heavier than a Gaussian's, and a loss that is smoothed a little more allows for them.
_WIDENING = 1.6


class NewtonGaussian(NamedTuple):
    centre: NumpyOrJax
    covariance: NumpyOrJax


class Mode(NamedTuple):
    position: NumpyOrJax
    converged: NumpyOrJax


class _Tangent(NamedTuple):
    """The line through a block's smoothed signs, against its gaps, from which the next step predicts them."""

    intercept: NumpyOrJax
    slope: NumpyOrJax


class _Point(NamedTuple):
    position: NumpyOrJax
    tangents: _Tangent
    steps: NumpyOrJax


class _Step(NamedTuple):
    """Where a step ended, the fall in energy that it predicted, and the curvature from which it did."""

    point: _Point
    fall: NumpyOrJax
    eigenvalues: NumpyOrJax
    eigenvectors: NumpyOrJax


class _Quadratic(NamedTuple):
    energy: NumpyOrJax
    slope: NumpyOrJax
    own_curvature: NumpyOrJax
    cross_curvature: NumpyOrJax


class _Retreat(NamedTuple):
    position: NumpyOrJax
    share: NumpyOrJax
    is_lower: NumpyOrJax
    tries: NumpyOrJax


def _gram(columns: NumpyOrJax, weights: NumpyOrJax) -> NumpyOrJax:
    """Curvature only steers, so the columns' single precision will do."""
    return ((weights.astype(columns.dtype)[..., None, :] * columns) @ columns.T).astype(weights.dtype)


class _Newton:
    """Primal-dual steps, which keep their pace as the kinks sharpen."""

    def __init__(self, rows: RowBlocks, target: Target, start: NumpyOrJax, normal_curvature: float) -> None:
        self.xp = xp = start.__array_namespace__()
        self.prior = rows.prior
        self.blocks = rows.each(target)
        self.coverage = target.coverage
        zero = xp.zeros((), start.dtype)
        gram, _ = scan(lambda so_far, block: (so_far + _gram(block.columns, block.rate), None), zero, self.blocks)
        self.mean_gram = gram / target.rate.sum(-1)[..., None, None]
        # Each root's covariance if the noise were normal. The last term covers the Gram matrix's round-off.
        precision = normal_curvature * gram + self.prior.own_precision + _LEAST_CURVATURE * xp.eye(start.shape[-1])
        self.normal_covariance = xp.linalg.inv(precision) + 0 * start[:, :1]
        count, size = rows.y.shape
        unread = xp.broadcast_to(xp.zeros((), rows.columns.dtype), (count, len(start), 2, size))
        self.start = _Point(position=start, tangents=_Tangent(unread, unread), steps=xp.zeros((), xp.int32))

    def step(self, point: _Point, smoothing: Callable[[NumpyOrJax], NumpyOrJax]) -> _Step:
        """Move downhill. ``smoothing(columns)`` gives the variance over which each of those rows' kinks is spread."""
        xp = self.xp
        coverage = self.coverage

        def add_block(so_far: _Quadratic, item: tuple[RowBlock, _Tangent]) -> tuple[_Quadratic, tuple]:
            block, tangent = item
            variances = smoothing(block.columns)
            columns = block.columns.astype(block.y.dtype)
            gaps = block.y - point.position @ columns
            sizes = xp.sqrt(gaps * gaps + variances)
            losses = smoothed_loss(gaps, sizes, coverage, block.tilt)
            slopes = smoothed_slopes(gaps, sizes, coverage, block.tilt, block.rate)
            gaps, sizes, signs, pulls = (
                values.astype(block.columns.dtype) for values in (gaps, sizes, slopes.signs, slopes.pulls)
            )
            # The derivative of the smoothed signs, with the last step's prediction of them as the dual variable.
            predicted = xp.where(point.steps > 0, xp.clip(tangent.intercept + tangent.slope * gaps, -1, 1), signs)
            bends = (1 - signs * predicted) / sizes
            cross_weights = block.rate * (product_of(signs) / 2 + (coverage - 0.5))
            total = _Quadratic(
                energy=so_far.energy + xp.vecdot(block.rate, losses),
                slope=so_far.slope + slopes.values @ columns.T,
                own_curvature=so_far.own_curvature + _gram(block.columns, pulls * bends),
                cross_curvature=so_far.cross_curvature + _gram(block.columns, cross_weights),
            )
            return total, (variances, _Tangent(intercept=signs - bends * gaps, slope=bends))

        of_prior = _Quadratic(
            energy=self.prior.energy(point.position),
            slope=self.prior.slope(point.position),
            own_curvature=self.prior.own_precision[..., None, :, :],
            cross_curvature=self.prior.cross_precision,
        )
        here, (variances, tangents) = scan(add_block, of_prior, (self.blocks, point.tangents))
        values, vectors = xp.linalg.eigh(joined(here.own_curvature, here.cross_curvature))
        scores = (here.slope.reshape(len(here.slope), 1, -1) @ vectors)[:, 0]
        along = scores / xp.maximum(abs(values), _LEAST_CURVATURE)
        move = -(vectors @ along[..., None]).reshape(here.slope.shape)
        position = self._searched(point.position, move, here.energy, variances)
        return _Step(
            point=_Point(position=position, tangents=tangents, steps=point.steps + 1),
            fall=xp.vecdot(scores, along) / 2,
            eigenvalues=values,
            eigenvectors=vectors,
        )

    def _energy(self, position: NumpyOrJax, variances: NumpyOrJax) -> NumpyOrJax:
        def add_block(so_far: NumpyOrJax, item: tuple[RowBlock, NumpyOrJax]) -> tuple[NumpyOrJax, None]:
            block, variance = item
            gaps = block.y - position @ block.columns.astype(block.y.dtype)
            sizes = self.xp.sqrt(gaps * gaps + variance)
            return so_far + self.xp.vecdot(block.rate, smoothed_loss(gaps, sizes, self.coverage, block.tilt)), None

        energy, _ = scan(add_block, self.prior.energy(position), (self.blocks, variances))
        return energy

    def _searched(self, start: NumpyOrJax, move: NumpyOrJax, energy: NumpyOrJax, variances: NumpyOrJax) -> NumpyOrJax:
        xp = self.xp
        round_off = max(1e-12, 8 * float(xp.finfo(start.dtype).eps)) * xp.abs(energy)

        def retreat(last: _Retreat) -> _Retreat:
            position = start + last.share[:, None, None] * move
            is_lower = self._energy(position, variances) <= energy + round_off
            share = xp.where(is_lower, last.share, last.share / 3)
            return _Retreat(position=position, share=share, is_lower=is_lower, tries=last.tries + 1)

        # Steps are capped at half a residual deviation, which keeps the roots in their ordered basin.
        share = xp.minimum(0.5 / xp.sqrt(xp.abs(((move @ self.mean_gram) * move).sum(-1)).max(-1) + 1e-30), 1)
        first = _Retreat(position=start, share=share, is_lower=xp.zeros(len(start), bool), tries=xp.zeros((), xp.int32))
        return while_loop(lambda last: ~last.is_lower.all() & (last.tries < _MOST_RETREATS), retreat, first).position


def _own_variances(own_covariance: NumpyOrJax, columns: NumpyOrJax) -> NumpyOrJax:
    return columns.__array_namespace__().abs(root_variances(columns, own_covariance)) + 1e-30


def _even_variances(variance: NumpyOrJax, columns: NumpyOrJax) -> NumpyOrJax:
    return variance[:, None, None]


class _GaussianSearch(NamedTuple):
    point: _Point
    smoothing: NumpyOrJax
    result: NewtonGaussian
    is_done: NumpyOrJax


@eager_or_compiled
def _gaussian_fit(rows: RowBlocks, target: Target, start: NumpyOrJax, normal_curvature: float) -> NewtonGaussian:
    newton = _Newton(rows, target, start, normal_curvature)
    xp = newton.xp
    # The first release's checkpoints, all of independent roots, carry on only from the very same Gaussian.
    widening = _WIDENING if rows.prior.is_joint else 1.0

    def improve(search: _GaussianSearch) -> _GaussianSearch:
        own_covariance = widening * own_blocks(search.smoothing).astype(rows.columns.dtype)
        step = newton.step(search.point, partial(_own_variances, own_covariance))
        curvatures = xp.maximum(abs(step.eigenvalues), _LEAST_CURVATURE)
        fresh = (step.eigenvectors / curvatures[:, None]) @ step.eigenvectors.mT
        # A member keeps its result once it is done, so that it does not depend on the rest of its batch.
        result = NewtonGaussian(
            centre=xp.where(search.is_done[:, None, None], search.result.centre, step.point.position),
            covariance=xp.where(search.is_done[:, None, None], search.result.covariance, fresh),
        )
        is_done = search.is_done | ((step.fall < 0.01) & (step.point.steps > 2))
        return _GaussianSearch(step.point, smoothing=(search.smoothing + fresh) / 2, result=result, is_done=is_done)

    def goes_on(search: _GaussianSearch) -> NumpyOrJax:
        return ~search.is_done.all() & (search.point.steps < _MOST_GAUSSIAN_STEPS)

    smoothing = joined(xp.stack([newton.normal_covariance] * 2, axis=1), 0 * newton.normal_covariance)
    first = _GaussianSearch(newton.start, smoothing, NewtonGaussian(start, smoothing), xp.zeros(len(start), bool))
    return while_loop(goes_on, improve, first).result


class _ModeSearch(NamedTuple):
    point: _Point
    bandwidth: NumpyOrJax
    converged: NumpyOrJax


@eager_or_compiled
def _mode(
    rows: RowBlocks, target: Target, start: NumpyOrJax, normal_curvature: float, least: float, most_steps: int
) -> Mode:
    newton = _Newton(rows, target, start, normal_curvature)
    xp = newton.xp
    columns = start.shape[-1]
    row_sd = xp.sqrt(abs(xp.linalg.trace(newton.mean_gram @ newton.normal_covariance)))

    def improve(search: _ModeSearch) -> _ModeSearch:
        bandwidth = search.bandwidth
        step = newton.step(search.point, partial(_even_variances, (bandwidth * row_sd) ** 2 + 1e-30))
        narrower = xp.maximum(bandwidth / _BANDWIDTH_RATIO, least)
        return _ModeSearch(
            point=step.point,
            bandwidth=xp.where(step.fall < columns * bandwidth, narrower, bandwidth),
            converged=(bandwidth <= least) & (step.fall < least * columns),
        )

    first = _ModeSearch(newton.start, bandwidth=xp.ones(len(start), start.dtype), converged=xp.zeros(len(start), bool))
    end = while_loop(lambda search: ~search.converged.all() & (search.point.steps < most_steps), improve, first)
    return Mode(position=end.point.position, converged=end.converged)


def _normal_curvature(coverage: float) -> float:
    edge, density = normal_edge(coverage)
    return float(2 * edge * density)


def gaussian_fit(rows: RowBlocks, target: Target, start: NumpyOrJax, coverage: float) -> NewtonGaussian:
    """A centre and covariance whose own spread smooths the loss."""
    return _gaussian_fit(rows, target, start, _normal_curvature(coverage))


def mode(
    rows: RowBlocks,
    target: Target,
    start: NumpyOrJax,
    coverage: float,
    least: float = _LAST_BANDWIDTH,
    most_steps: int = _MOST_MODE_STEPS,
) -> Mode:
    """The mode nearest the start, under the ``least`` bandwidth."""
    return _mode(rows, target, start, _normal_curvature(coverage), least, most_steps)
