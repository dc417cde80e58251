"""Newton's method on the smoothed loss: a Gaussian close to the posterior, or, as the smoothing falls, its mode.

It runs eagerly on NumPy or JAX arrays, so a CPU compiles nothing. Every array has a leading axis for the members
of a grid. Positions are in the kernels' coordinates, where the posterior is roughly standard normal.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.loss import product_of, smoothed_loss, smoothed_slopes
from rqr_jax.core.target import Target
from rqr_jax.kernels.static.row_blocks import RowBlocks, joined, own_blocks, root_variances
from rqr_jax.population.anchors import normal_edge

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


class _Step(NamedTuple):
    """The fall in energy that a step predicted, and the curvature from which it did."""

    fall: NumpyOrJax
    eigenvalues: NumpyOrJax
    eigenvectors: NumpyOrJax


class _Tangent(NamedTuple):
    """The line through a block's smoothed signs, against its gaps, from which the next step predicts them."""

    intercept: NumpyOrJax
    slope: NumpyOrJax


def _gram(columns: NumpyOrJax, weights: NumpyOrJax) -> NumpyOrJax:
    """Curvature only steers, so the columns' single precision will do."""
    return ((weights.astype(columns.dtype)[..., None, :] * columns) @ columns.T).astype(weights.dtype)


class _Newton:
    """Primal-dual steps, which keep their pace as the kinks sharpen."""

    def __init__(self, rows: RowBlocks, target: Target, start: NumpyOrJax) -> None:
        self.rows = rows
        self.target = target
        self.position = start
        self.xp = start.__array_namespace__()
        self.tangents: dict[int, _Tangent] = {}
        gram = sum(_gram(block.columns, block.rate) for block in rows.each(target))
        self.mean_gram = gram / target.rate.sum(-1)[..., None, None]
        # Each root's covariance if the noise were normal. The last term covers the Gram matrix's round-off.
        edge, density = normal_edge(float(target.coverage))
        precision = (
            2 * edge * density * gram + rows.prior.own_precision + _LEAST_CURVATURE * self.xp.eye(start.shape[-1])
        )
        self.normal_covariance = self.xp.linalg.inv(precision) + 0 * start[:, :1]

    def _bends(self, index: int, gaps: NumpyOrJax, sizes: NumpyOrJax, signs: NumpyOrJax) -> NumpyOrJax:
        """The derivative of a block's smoothed signs, with the last step's prediction of them as the dual variable."""
        tangent = self.tangents.get(index)
        predicted = signs if tangent is None else self.xp.clip(tangent.intercept + tangent.slope * gaps, -1, 1)
        bends = (1 - signs * predicted) / sizes
        self.tangents[index] = _Tangent(intercept=signs - bends * gaps, slope=bends)
        return bends

    def step(self, smoothing: Callable[[NumpyOrJax], NumpyOrJax]) -> _Step:
        """Move downhill. ``smoothing(columns)`` gives the variance over which each of those rows' kinks is spread."""
        xp = self.xp
        coverage = self.target.coverage
        prior = self.rows.prior
        energy = prior.energy(self.position)
        slope = prior.slope(self.position)
        own_curvature = prior.own_precision[..., None, :, :]
        cross_curvature = prior.cross_precision
        variances = []
        for index, block in enumerate(self.rows.each(self.target)):
            variances.append(smoothing(block.columns))
            columns = block.columns.astype(block.y.dtype)
            gaps = block.y - self.position @ columns
            sizes = xp.sqrt(gaps * gaps + variances[-1])
            energy += xp.vecdot(block.rate, smoothed_loss(gaps, sizes, coverage, block.tilt))
            slopes = smoothed_slopes(gaps, sizes, coverage, block.tilt, block.rate)
            slope += slopes.values @ columns.T

            single = block.columns.dtype
            signs = slopes.signs.astype(single)
            bends = self._bends(index, gaps.astype(single), sizes.astype(single), signs)
            own_curvature = own_curvature + _gram(block.columns, slopes.pulls.astype(single) * bends)
            cross_weights = block.rate * (product_of(signs) / 2 + (coverage - 0.5))
            cross_curvature = cross_curvature + _gram(block.columns, cross_weights)
        values, vectors = xp.linalg.eigh(joined(own_curvature, cross_curvature))
        scores = (slope.reshape(len(slope), 1, -1) @ vectors)[:, 0]
        along = scores / xp.maximum(abs(values), _LEAST_CURVATURE)
        self._search(-(vectors @ along[..., None]).reshape(slope.shape), energy, variances)
        return _Step(fall=xp.vecdot(scores, along) / 2, eigenvalues=values, eigenvectors=vectors)

    def _search(self, move: NumpyOrJax, energy: NumpyOrJax, variances: list[NumpyOrJax]) -> None:
        xp = self.xp
        # Steps are capped at half a residual deviation, which keeps the roots in their ordered basin.
        share = xp.minimum(0.5 / xp.sqrt(xp.abs(((move @ self.mean_gram) * move).sum(-1)).max(-1) + 1e-30), 1)
        for _ in range(_MOST_RETREATS):
            moved = self.position + share[:, None, None] * move
            reached = self.rows.prior.energy(moved)
            for block, variance in zip(self.rows.each(self.target), variances, strict=True):
                gaps = block.y - moved @ block.columns.astype(block.y.dtype)
                sizes = xp.sqrt(gaps * gaps + variance)
                reached += xp.vecdot(block.rate, smoothed_loss(gaps, sizes, self.target.coverage, block.tilt))
            is_lower = reached <= energy + 1e-12 * xp.abs(energy)
            if is_lower.all():
                break
            share = xp.where(is_lower, share, share / 3)
        self.position = moved


def _own_variances(own_covariance: NumpyOrJax, columns: NumpyOrJax) -> NumpyOrJax:
    return columns.__array_namespace__().abs(root_variances(columns, own_covariance)) + 1e-30


def _even_variances(variance: NumpyOrJax, columns: NumpyOrJax) -> NumpyOrJax:
    return variance[:, None, None]


def gaussian_fit(rows: RowBlocks, target: Target, start: NumpyOrJax) -> NewtonGaussian:
    """A centre and covariance whose own spread smooths the loss."""
    newton = _Newton(rows, target, start)
    xp = newton.xp
    smoothing = joined(xp.stack([newton.normal_covariance] * 2, axis=1), 0 * newton.normal_covariance)
    # The first release's checkpoints, all of independent roots, carry on only from the very same Gaussian.
    widening = _WIDENING if rows.prior.is_joint else 1.0
    centre = start
    covariance = smoothing
    is_done = xp.zeros(len(start), dtype=bool)
    for count in range(_MOST_GAUSSIAN_STEPS):
        step = newton.step(partial(_own_variances, widening * own_blocks(smoothing).astype(rows.columns.dtype)))
        curvatures = xp.maximum(abs(step.eigenvalues), _LEAST_CURVATURE)
        fresh = (step.eigenvectors / curvatures[:, None]) @ step.eigenvectors.mT
        # A member keeps its result once it is done, so that it does not depend on the rest of its batch.
        centre = xp.where(is_done[:, None, None], centre, newton.position)
        covariance = xp.where(is_done[:, None, None], covariance, fresh)
        is_done = is_done | ((step.fall < 0.01) & (count >= 2))
        if is_done.all():
            break
        smoothing = (smoothing + fresh) / 2
    return NewtonGaussian(centre=centre, covariance=covariance)


def mode(
    rows: RowBlocks,
    target: Target,
    start: NumpyOrJax,
    least: float = _LAST_BANDWIDTH,
    most_steps: int = _MOST_MODE_STEPS,
) -> Mode:
    """The mode nearest the start, under the ``least`` bandwidth."""
    newton = _Newton(rows, target, start)
    xp = newton.xp
    columns = start.shape[-1]
    bandwidth = xp.ones(len(start), dtype=start.dtype)
    row_sd = xp.sqrt(abs(xp.linalg.trace(newton.mean_gram @ newton.normal_covariance)))
    for _ in range(most_steps):
        fall = newton.step(partial(_even_variances, (bandwidth * row_sd) ** 2 + 1e-30)).fall
        converged = (bandwidth <= least) & (fall < least * columns)
        if converged.all():
            break
        bandwidth = xp.where(fall < columns * bandwidth, xp.maximum(bandwidth / _BANDWIDTH_RATIO, least), bandwidth)
    return Mode(position=newton.position, converged=converged)
