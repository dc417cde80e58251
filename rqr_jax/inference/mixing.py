"""How well chains mix: ArviZ's rank-normalized R-hat, and its bulk and tail effective sizes (Vehtari et al., 2021)."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats

MOST_R_HAT = 1.01
FEWEST_EFFECTIVE_DRAWS = 400
# Shorter chains say nothing about their mixing.
_FEWEST_DRAWS = 8
_BATCHES = 32
_PICKING_DRAWS = 1000
_TAILS = (0.05, 0.95)


class Mixing(NamedTuple):
    r_hat: float
    ess_bulk: float
    ess_tail: float


def _spread_of_batches(draws: Floats, count: int) -> Floats:
    """The variance among the means of ``count`` batches in each chain, for draws (quantity, chain, draw)."""
    quantities, chains, length = draws.shape
    size = max(length // count, 1)
    batches = draws[..., : length // size * size].reshape(quantities, chains, -1, size)
    return (batches @ np.full(size, 1 / size)).var((1, 2))


def _standardized(draws: Floats) -> Floats:
    centred = np.subtract(draws, draws.mean((1, 2), keepdims=True), order="C")
    flat = centred.reshape(len(draws), -1)
    centred /= np.sqrt(np.vecdot(flat, flat) / flat.shape[1] + 1e-300)[:, None, None]
    return centred


def least_mixing(draws: Floats) -> Mixing:
    """The worst figures among the quantities of ``draws`` (quantity, chain, draw).

    Ranking the draws of every quantity would take longer than drawing them. So batch means pick the quantity that is
    likely to do worst by each figure, and that one is measured.
    """
    from arviz_stats.base import array_stats  # Slow to load, and a mode does without it.

    _, chains, count = draws.shape
    least = draws.min((1, 2))
    greatest = draws.max((1, 2))
    if count < _FEWEST_DRAWS or not np.isfinite(greatest - least).all():
        return Mixing(r_hat=np.nan, ess_bulk=np.nan, ess_tail=np.nan)
    if (least == greatest).all():
        # ArviZ counts every one of a set of equal draws as effective.
        return Mixing(r_hat=np.nan, ess_bulk=1.0, ess_tail=1.0)
    if (least == greatest).any():
        draws = draws[least < greatest]
    places = _standardized(draws[..., :: max(count // _PICKING_DRAWS, 1)])
    spreads = _standardized(np.abs(places))
    disagreeing = draws[np.argmax(np.maximum(_spread_of_batches(places, 2), _spread_of_batches(spreads, 2)))]
    if chains == 1:
        disagreeing = disagreeing[0, : count // 2 * 2].reshape(2, -1)  # ArviZ needs two chains.
    slowest_bulk = draws[np.argmax(_spread_of_batches(places, _BATCHES))]
    slowest_tail = draws[np.argmax(_spread_of_batches(spreads, _BATCHES))]
    with np.errstate(divide="ignore", invalid="ignore"):
        return Mixing(
            r_hat=float(array_stats.rhat(disagreeing)),
            ess_bulk=float(array_stats.ess(slowest_bulk)),
            ess_tail=float(array_stats.ess(slowest_tail, method="tail", prob=_TAILS)),
        )
