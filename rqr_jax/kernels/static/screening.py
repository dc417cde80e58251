"""Build a `Screen`: rank the rows by their distance from a root, and fold the rest into one quadratic form.

It takes NumPy or JAX arrays, with any leading axes for the members of a grid.
"""

import math
from functools import partial
from typing import NamedTuple

import jax

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.loss import loss_slopes, of_other_root, product_of, product_weights
from rqr_jax.core.target import GammaLaw, Target
from rqr_jax.kernels.static.row_blocks import (
    RowBlock,
    RowBlocks,
    joined,
    own_blocks,
    prior_curvature,
    root_variances,
    unblocked,
)
from rqr_jax.kernels.static.screen import Patch, Screen
from rqr_jax.runtime.loops import eager_or_compiled, scan


class VisitedRows(NamedTuple):
    """How many rows each gradient visits, and how many each proposal does."""

    near: int
    within: int


class _Expansion(NamedTuple):
    """The loss about the centre while no row changes side, and where each row stands."""

    loss: NumpyOrJax
    slope: NumpyOrJax
    cross_curvature: NumpyOrJax
    distances: NumpyOrJax  # From the nearer root, in its posterior deviations. Infinite for a row that is left out.
    signed_rates: NumpyOrJax
    fewest: VisitedRows  # That any member needs.


@eager_or_compiled
def _expand(rows: RowBlocks, target: Target, centre: NumpyOrJax, covariance: NumpyOrJax) -> _Expansion:
    xp = centre.__array_namespace__()
    own_covariance = own_blocks(covariance)

    def add_block(so_far: tuple, block: RowBlock) -> tuple[tuple, tuple]:
        loss, slope, cross_curvature = so_far
        columns = block.columns.astype(block.y.dtype)
        gaps = block.y - centre @ columns
        product = product_of(gaps)
        is_inside = product < 0
        weights = product_weights(is_inside, target.coverage, block.rate)
        loss = loss + xp.vecdot(weights, product)
        slope = slope + loss_slopes(gaps, is_inside, target.coverage, block.tilt, block.rate) @ columns.T
        cross_curvature = cross_curvature + (weights[..., None, :] * columns) @ columns.T
        distance = (abs(gaps) / xp.sqrt(root_variances(columns, own_covariance) + 1e-30)).min(-2)
        by_row = xp.where(block.rate > 0, distance, xp.inf), xp.where(is_inside, -block.rate, block.rate)
        return (loss, slope, cross_curvature), by_row

    (loss, slope, cross_curvature), by_row = scan(add_block, (xp.zeros((), centre.dtype),) * 3, rows.each(target))
    distances, signed_rates = map(unblocked, by_row)
    radii = 2, centre.shape[-1] ** 0.5 + 2
    return _Expansion(
        loss=loss,
        slope=slope,
        cross_curvature=cross_curvature,
        distances=distances,
        signed_rates=signed_rates,
        fewest=VisitedRows._make((distances < radius).sum(-1).max() for radius in radii),
    )


def _rows_within(rows: int, columns: int, wanted: float, fewest: int) -> int:
    """Normal noise has about ``r·√(rows·columns)`` rows within ``r`` posterior deviations of a root.

    So that new data reuse compiled code, the count follows the shapes alone unless it falls short of the ``fewest``.
    """
    count = 64 * math.ceil(wanted * (rows * columns) ** 0.5 / 64)
    return min(64 * math.ceil(count / 64 * 1.5 ** math.ceil(math.log(max(fewest / count, 1), 1.5))), rows)


def _rows_to_visit(rows: int, columns: int, fewest: VisitedRows) -> VisitedRows:
    # The loss strays from its Gaussian fit with a variance that grows as this, and so do the rows left out.
    roughness = columns**1.5 / rows**0.5
    return VisitedRows(
        near=_rows_within(rows, columns, wanted=3 + 0.3 * math.log1p(roughness), fewest=int(fewest.near)),
        within=_rows_within(rows, columns, wanted=columns**0.5 + 3, fewest=int(fewest.within)),
    )


class _Nearest(NamedTuple):
    """The nearest rows, in order. One that ties with the ``radius`` is not kept, and stands as row 0."""

    rows: NumpyOrJax
    is_kept: NumpyOrJax
    radius: NumpyOrJax


def _nearest(distances: NumpyOrJax, count: int) -> _Nearest:
    xp = distances.__array_namespace__()
    # One row more than the patches hold gives the radius, which is infinite if there is none.
    distances = xp.concat([distances, xp.full_like(distances[..., :1], xp.inf)], axis=-1)
    rows = xp.argpartition(distances, count, axis=-1)[..., : count + 1]
    order = xp.argsort(xp.take_along_axis(distances, rows, axis=-1), axis=-1)
    rows = xp.take_along_axis(rows, order, axis=-1)
    radius = xp.take_along_axis(distances, rows[..., -1:], axis=-1)
    is_kept = xp.take_along_axis(distances, rows[..., :-1], axis=-1) < radius
    return _Nearest(rows=rows[..., :-1] * is_kept, is_kept=is_kept, radius=radius)


def _rate_posterior(prior: GammaLaw | None, expansion: _Expansion) -> GammaLaw | None:
    if prior is None:
        return None
    xp = expansion.loss.__array_namespace__()
    count = xp.isfinite(expansion.distances).sum(-1).astype(expansion.loss.dtype)
    return GammaLaw(shape=prior.shape + count, rate=prior.rate + expansion.loss)


def make_screen(
    rows: RowBlocks, target: Target, centre: NumpyOrJax, covariance: NumpyOrJax, visited: VisitedRows | None = None
) -> Screen:
    """Screen around a ``centre`` (2, columns), given a ``covariance`` (2·columns, 2·columns) near the posterior's.

    Any values leave the target exact, and good ones make it quick. Under ``jit``, say how many rows are ``visited``.
    """
    expansion = _expand(rows, target, centre, covariance)
    visited = visited or _rows_to_visit(rows.y.size, centre.shape[-1], jax.device_get(expansion.fewest))
    return _screen(visited, rows, target.rate_prior, centre, covariance, expansion)


@partial(eager_or_compiled, static_argnums=(0,))
def _screen(
    visited: VisitedRows,
    rows: RowBlocks,
    rate_prior: GammaLaw | None,
    centre: NumpyOrJax,
    covariance: NumpyOrJax,
    expansion: _Expansion,
) -> Screen:
    xp = centre.__array_namespace__()
    *members, _, size = centre.shape
    own = own_blocks(covariance)
    nearest = _nearest(expansion.distances, max(visited))

    block, place = divmod(nearest.rows, rows.y.shape[1])
    columns = rows.columns[block, :, place].astype(centre.dtype).mT
    gaps = rows.y[block, place][..., None, :] - centre @ columns
    factor = xp.linalg.cholesky(covariance)
    prior_slope = rows.prior.slope(centre)
    loss_curvature = joined(0 * own, expansion.cross_curvature)
    curvatures = loss_curvature, prior_curvature(rows.prior)
    within = Patch(
        colour=factor.reshape(*members, 2, size, 2 * size),
        slopes=xp.stack([expansion.slope, prior_slope], axis=-3).reshape(*members, 2, -1) @ factor,
        curvatures=xp.stack([factor.mT @ curvature @ factor for curvature in curvatures], axis=-3),
        table=xp.concat([columns, gaps], axis=-2),
        rates=xp.take_along_axis(expansion.signed_rates, nearest.rows, axis=-1) * nearest.is_kept,
    )

    first = slice(visited.near)
    near = within._replace(table=within.table[..., first], rates=within.rates[..., first])
    variances = root_variances(columns[..., None, :, first], own)
    product_variances = (variances * of_other_root(gaps)[..., first] ** 2).sum(-2)
    is_far = expansion.distances >= nearest.radius
    whiten = xp.linalg.inv(factor)
    # One batch of factors waits for the other, as `runtime.lapack` explains.
    own_factors = xp.linalg.cholesky(own + 0 * whiten[..., None, :1, :1])
    return Screen(
        centre=xp.asarray(centre),
        whiten=whiten,
        rate_posterior=_rate_posterior(rate_prior, expansion),
        near=Patch._make(values.astype(xp.float32) for values in near),
        near_transposed=xp.astype(columns[..., first].mT, xp.float32),
        sharpness=(xp.sign(near.rates) / xp.sqrt(abs(product_variances) + 1e-30)).astype(xp.float32),
        within=within,
        far_rates=xp.reshape(expansion.signed_rates * is_far, (*members, *rows.y.shape)),
        reach=xp.linalg.solve(own_factors, within.colour),
        radius=xp.squeeze(nearest.radius, axis=-1),
    )
