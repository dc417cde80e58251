"""One pass over the blocks of a model, with the tuning of their guides during warm-up."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray, PyTree

from rqr_jax.core.arrays import BothRoots, Scalar
from rqr_jax.core.loss import both_roots, half_width_of, midpoint_of
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import in_any_chain
from rqr_jax.kernels.guided import root_curvature, warm_up_mean
from rqr_jax.kernels.midpoints import root_slopes
from rqr_jax.kernels.step_size import FIRST_STEP_SIZE, Tuning, tuned
from rqr_jax.kernels.traced.block_moves import Filtered, LinearBlock, PathBlock, Surroundings
from rqr_jax.kernels.traced.reading import Reading, SiteValues
from rqr_jax.kernels.traced.states import BlockTuning
from rqr_jax.kernels.traced.structure import Blocks, Effects

# A chain with no start of its own begins with this many draws from the guides.
STARTING_SWEEPS = 8
# The sweep costs as much as a guided move, and adds a little less to the mixing of a path that is slow.
_MOVES_PER_SWEEP = 4
# As a share of the half-width.
_BANDWIDTH = 0.2
_MOST_CURVATURE_RATIO = 4.0
# The posterior has heavier tails than its curvature implies, and a wider guide makes the moves long enough for them.
_CURVATURE_SHARE = 0.5


def starting_blocks(blocks: Blocks, roots: BothRoots, starting_sweeps: int) -> BlockTuning:
    step_sizes = jnp.full(bool(blocks.linear) + len(blocks.paths), FIRST_STEP_SIZE, roots.dtype)
    age = jnp.int32(-starting_sweeps)
    return BlockTuning(anchors=roots, step_sizes=step_sizes, tunings=Tuning.starting_at(step_sizes), age=age)


class _Part(Protocol):
    """A block of sites. A ``point`` is their values, in whatever form its moves take."""

    def start(self, sites: dict) -> PyTree: ...

    def sites(self, point: PyTree, /) -> dict: ...

    def share(self, point: PyTree, /) -> BothRoots:
        """What the block adds to the roots."""

    def move(self, key: PRNGKeyArray, point: PyTree, /, around: Surroundings) -> tuple[PyTree, Scalar]: ...


class Swept(NamedTuple):
    sites: SiteValues
    tuning: BlockTuning
    curvatures: Array  # As the new roots suggest them.


class BlockSweep:
    """``reading(effects)`` is the model given all its other sites. ``like`` has the shapes of the blocks' own.

    ``curvatures`` (2,) are about the loss's mean second derivative by each root.
    """

    def __init__(
        self,
        reading: Callable[[Effects], Reading],
        blocks: Blocks,
        like: SiteValues,
        curvatures: Array,
        earlier: dict[str, Filtered],
        target: Target | None = None,
    ) -> None:
        zeros = Effects.zeros(blocks, like)
        origin = reading(zeros)
        self._blocks = blocks
        self._target = origin.loss.target() if target is None else target
        self._base = origin.loss.roots
        self._curvature = curvatures[:, None] * self._target.rate

        def of_linear(linear: SiteValues) -> Reading:
            return reading(zeros._replace(linear=linear))

        def of_path(name: str, values: Array) -> BothRoots:
            return reading(zeros._replace(paths=zeros.paths | {name: values})).loss.roots

        paths = {
            name: PathBlock(name, partial(of_path, name), origin.paths[name], own, self._curvature, earlier.get(name))
            for name, own in zeros.paths.items()
        }
        self.filtered = {name: block.filtered for name, block in paths.items()}
        self._parts: dict[tuple[str, ...], _Part] = {(name,): block for name, block in paths.items()}
        if blocks.linear:
            self._parts[blocks.linear] = LinearBlock(
                lambda at: of_linear(at).loss.roots, lambda at: of_linear(at).energy, zeros.linear, self._curvature
            )

    def _starting_anchors(self, roots: BothRoots) -> BothRoots:
        """Each response, less and plus the half-width that the residuals suggest, in the prior's order."""
        target = self._target
        residuals = target.y - midpoint_of(roots)
        unit = jnp.sqrt(jnp.sum(target.rate * residuals**2) / jnp.count_nonzero(target.rate))
        edge = jax.scipy.stats.norm.ppf((1 + target.coverage) / 2)
        half_width = edge * unit / jnp.sqrt(jnp.where(target.rate > 0, target.rate, 1))
        return jnp.asarray(both_roots(target.y, jnp.where(half_width_of(self._base).sum() < 0, -1, 1) * half_width))

    def _working_responses(self, roots: BothRoots) -> BothRoots:
        """Sites that observe these have the loss's slope at the roots."""
        slopes = root_slopes(self._target, roots, jnp.zeros_like(self._target.rate))
        return roots - slopes / jnp.where(self._curvature > 0, self._curvature, 1)

    def _found_curvatures(self, roots: BothRoots) -> Array:
        """The width times the responses' density at each root."""
        target = self._target
        is_near = jnp.abs(target.y - roots) < _BANDWIDTH * jnp.abs(half_width_of(roots))
        share = jnp.sum(is_near & (target.rate > 0), axis=1, dtype=roots.dtype) / jnp.count_nonzero(target.rate)
        usual = root_curvature(target.coverage)
        return jnp.clip(
            _CURVATURE_SHARE * share / _BANDWIDTH, usual / _MOST_CURVATURE_RATIO, usual * _MOST_CURVATURE_RATIO
        )

    def step(self, key: PRNGKeyArray, sites: SiteValues, tuning: BlockTuning, warmup: ArrayLike) -> Swept:
        points = {names: part.start({name: sites[name] for name in names}) for names, part in self._parts.items()}
        shares = {names: part.share(points[names]) for names, part in self._parts.items()}
        roots = sum(shares.values(), self._base)
        is_exact = tuning.age >= 0
        anchors = warm_up_mean(tuning.anchors, self._working_responses(roots), tuning.age, warmup)
        anchors = jnp.where(is_exact, anchors, self._starting_anchors(roots))
        moved: SiteValues = {}
        acceptances: list[Scalar] = []
        for place, (names, part) in enumerate(self._parts.items()):
            move_key, sweep_key = jax.random.split(jax.random.fold_in(key, place))
            around = Surroundings(
                target=self._target,
                curvature=self._curvature,
                anchors=anchors,
                other_roots=sum((share for other, share in shares.items() if other != names), self._base),
                step_size=tuning.step_sizes[place],
                is_exact=is_exact,
            )
            point, acceptance = part.move(move_key, points[names], around)
            if isinstance(part, PathBlock) and point.values.ndim == 2:
                swept = partial(
                    part.swept, sweep_key, around=around, is_reversed=names[0] in self._blocks.reversed_pairs
                )
                point = jax.lax.cond(in_any_chain(tuning.age % _MOVES_PER_SWEEP == 0), swept, lambda pair: pair, point)
            shares[names] = part.share(point)
            moved |= part.sites(point)
            acceptances.append(acceptance)
        age = tuning.age + 1
        tune = partial(tuned, age=age, warmup=jnp.where(is_exact, warmup, age - 1))
        step_sizes, tunings = jax.vmap(tune)(tuning.step_sizes, tuning.tunings, jnp.stack(acceptances))
        tuning = BlockTuning(anchors=anchors, step_sizes=step_sizes, tunings=tunings, age=age)
        return Swept(sites=moved, tuning=tuning, curvatures=self._found_curvatures(sum(shares.values(), self._base)))
