"""The one sweep. A model supplies only a root's values, and how to update a root given sites."""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.latent import draw_rate_factor, draw_weights
from rqr_jax.core.sites import Sites, Uncertain, sites
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import select

# Everything that one root owns, such as its coefficients or its state path.
Block = TypeVar("Block")
_Root = TypeVar("_Root", bound=PerRow | Uncertain)
_Tree = TypeVar("_Tree")


class SweepInfo(NamedTuple):
    swapped: Bool[Array, ""]
    rate_factor: Scalar | None


class Turn(NamedTuple, Generic[Block]):
    """What the update of one root sees: which root it is, the rows' sites, and both blocks as they stand."""

    root: int
    sites: Sites
    own: Block
    other: Block


def stacked(first: Block, second: Block) -> Block:
    """Both roots' blocks, along a new leading axis."""
    return jax.tree.map(lambda *both: jnp.stack(both), first, second)


def _unstacked(both: _Tree) -> tuple[_Tree, _Tree]:
    return jax.tree.map(itemgetter(0), both), jax.tree.map(itemgetter(1), both)


def alternate(
    target: Target,
    blocks: Block,
    values: Callable[[Block], _Root],
    weigh: Callable[[_Root, _Root], PerRow],
    update: Callable[[Turn[Block]], Block],
) -> tuple[Block, Block]:
    """Weigh the rows, then update root 0 given root 1, then root 1 given the new root 0.

    ``blocks`` stacks both roots on its leading axis.
    """
    root1, root2 = _unstacked(jax.vmap(values)(blocks))
    weights = weigh(root1, root2)
    first, second = _unstacked(blocks)
    first = update(Turn(root=0, sites=sites(target, weights, root2), own=first, other=second))
    second = update(Turn(root=1, sites=sites(target, weights, values(first)), own=second, other=first))
    return first, second


def gibbs_sweep(
    key: PRNGKeyArray,
    target: Target,
    blocks: Block,
    values: Callable[[Block], PerRow],
    draw: Callable[[PRNGKeyArray, Turn[Block]], Block],
    swaps: bool = True,
) -> tuple[Block, SweepInfo]:
    """Draw any learned rate, the latent weights and each root in turn, then swap the labels with probability ½.

    Only a prior that treats both roots alike allows the ``swaps``.
    """
    weight_key, swap_key, rate_key, *root_keys = jax.random.split(key, 5)
    rate_factor = draw_rate_factor(rate_key, target, jax.vmap(values)(blocks))
    target = target.with_rate_factor(rate_factor)

    def update(turn: Turn[Block]) -> Block:
        return draw(root_keys[turn.root], turn)

    first, second = alternate(target, blocks, values, partial(draw_weights, weight_key, target), update)
    # A fair coin. XLA would recompute a plain Bernoulli draw for every entry that it selects.
    swap = jax.random.exponential(swap_key, dtype=jnp.float32) < (math.log(2) if swaps else 0)
    blocks = select(swap, stacked(second, first), stacked(first, second))
    return blocks, SweepInfo(swapped=swap, rate_factor=rate_factor)


def starting_rate_factor(target: Target) -> Scalar | None:
    return None if target.rate_prior is None else jnp.ones_like(target.coverage)
