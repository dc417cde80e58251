"""Extremely randomized trees: grown by scikit-learn, and then stored and walked as plain arrays."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.runtime.compiling import jit_compact_loops
from rqr_jax.runtime.threads import on_every_core
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.base import CrossFit, FoldedRows, Prediction, Split, as_thresholds, padded_blocks

if TYPE_CHECKING:
    from sklearn.tree import ExtraTreeRegressor

_MOST_TREES = 1024
_TREE_BLOCK = 8
_ROW_BLOCK = 2048
_FEW_ROWS = 16
_FOREST_ROWS = 50_000
_MOST_DEPTH = 32
_MOST_TRIED_COLUMNS = 16
# At most so many trees and nodes are kept for prediction, where they are the dearest learner.
_KEPT_TREES = 60
_KEPT_NODES = 1_600_000
# Stored links depend on this.
_FEATURE_BITS = 12


class GrownTree(NamedTuple):
    """A tree as scikit-learn has it, with one entry for each node."""

    feature: Indices
    threshold: Floats
    left: Indices
    right: Indices
    value: Floats
    is_leaf: Mask


class _DeviceTrees(NamedTuple):
    """`Trees`, padded and in blocks. ``depths`` is the greatest in each block, and ``blocks`` counts those in use."""

    links: Array
    numbers: Array
    roots: Array
    depths: Array
    blocks: Array


@jit_compact_loops
def _walk(trees: _DeviceTrees, X: Array) -> Array:
    """Each row's sum over the trees of its leaf's value, and of that squared."""
    starts = jnp.arange(len(X), dtype=jnp.int32) * X.shape[1]
    flat = X.ravel()

    def at(values: Array, index: Array) -> Array:
        return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def descend(_: Array, node: Array) -> Array:
        link = at(trees.links, node)
        is_right = at(flat, starts[None] + (link & (2**_FEATURE_BITS - 1))) > at(trees.numbers, node)
        return node + (link >> _FEATURE_BITS) + (is_right & (link > 0))

    def add_block(block: Array, sums: Array) -> Array:
        node = jnp.broadcast_to(trees.roots[block][:, None], (_TREE_BLOCK, len(X)))
        leaves = at(trees.numbers, jax.lax.fori_loop(0, trees.depths[block], descend, node))
        return sums + jnp.stack([reduce(add, leaves), reduce(add, leaves**2)])

    return jax.lax.fori_loop(0, trees.blocks, add_block, jnp.zeros((2, len(X)), trees.numbers.dtype))


@storable("trees")
@dataclass(frozen=True)
class Trees:
    """Node ``i`` is a leaf worth ``numbers[i]`` if ``links[i]`` is 0.

    Any other link is ``4096·jump + feature``, and sends a row to node ``i + jump + (x[feature] > numbers[i])``.
    The trees are averaged, and their spread is a hint. In format version 1, boosted ones add up from a ``baseline``.
    """

    links: Indices
    numbers: Floats
    roots: Indices
    depths: Indices
    baseline: float | None

    @classmethod
    def joined(cls, trees: list[GrownTree]) -> Self:
        sizes = [len(tree.value) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        owner = np.repeat(np.arange(len(trees)), sizes)
        nodes = jax.tree.map(lambda *parts: np.concatenate(parts), *trees)
        children = np.column_stack([nodes.left, nodes.right]) + roots[owner, None]
        is_split = nodes.is_leaf == 0
        # Laid out level by level, a node's two children are neighbours.
        levels = [roots]
        depths = np.zeros(len(trees), np.int32)
        while len(splits := levels[-1][is_split[levels[-1]]]):
            depths[owner[splits]] = len(levels)
            levels.append(children[splits].ravel())
        order = np.concatenate(levels)
        order = order[np.argsort(owner[order], kind="stable")]
        place = np.argsort(order)
        links = np.where(is_split, ((place[children[:, 0]] - place) << _FEATURE_BITS) + nodes.feature, 0)
        numbers = np.where(is_split, as_thresholds(nodes.threshold), nodes.value).astype(np.float32)
        return cls(
            links=links[order].astype(np.int32),
            numbers=numbers[order],
            roots=roots.astype(np.int32),
            depths=depths,
            baseline=None,
        )

    @cached_property
    def _on_device(self) -> _DeviceTrees:
        """Few sizes mean few compilations. Spare roots point at a last leaf, whose value is 0."""
        count = len(self.links)
        size = 4 ** ((max(count, 2**17).bit_length() + 1) // 2)
        spare = _MOST_TREES - len(self.roots)
        return _DeviceTrees(
            links=jax.device_put(np.pad(self.links, (0, size - count))),
            numbers=jax.device_put(np.pad(self.numbers, (0, size - count))),
            roots=jax.device_put(np.pad(self.roots, (0, spare), constant_values=count).reshape(-1, _TREE_BLOCK)),
            depths=jax.device_put(np.pad(self.depths, (0, spare)).reshape(-1, _TREE_BLOCK).max(1)),
            blocks=jax.device_put(np.int32(-(-len(self.roots) // _TREE_BLOCK))),
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    def __call__(self, X: Floats) -> Prediction:
        rows = np.pad(X.astype(np.float32), [(0, 0), (0, -X.shape[1] % 32)])
        blocks = padded_blocks(rows, _FEW_ROWS if len(X) <= _FEW_ROWS else _ROW_BLOCK)
        total, total_square = np.hstack([np.asarray(_walk(self._on_device, block)) for block in blocks], dtype=float)[
            :, : len(X)
        ]
        if self.baseline is not None:
            return Prediction.without_hints(self.baseline + total)
        return _averaged(total / len(self.roots), total_square / len(self.roots))


def _averaged(mean: Floats, mean_square: Floats) -> Prediction:
    return Prediction(value=mean, hints=np.log(np.abs(mean_square - mean**2) + 1e-5)[:, None] / 2)


def _grown(model: "ExtraTreeRegressor") -> GrownTree:
    tree = model.tree_
    return GrownTree(
        feature=tree.feature,
        threshold=tree.threshold,
        left=tree.children_left,
        right=tree.children_right,
        value=tree.value.ravel(),
        is_leaf=tree.feature < 0,
    )


def _predicted(models: list["ExtraTreeRegressor"], X: Floats) -> Prediction:
    values = np.array([model.predict(X, check_input=False) for model in models])
    return _averaged(values.mean(0), np.mean(values**2, axis=0))


def fit_forest(rows: FoldedRows, most_trees: int) -> CrossFit:
    """Each fold has at most so many trees, and about a third of that on many rows."""
    from sklearn.tree import ExtraTreeRegressor

    columns = rows.X.shape[1]
    count = int(np.clip(4000 * most_trees / len(rows.y), most_trees / 3 + 1, most_trees))

    def grow(split: Split) -> list[ExtraTreeRegressor]:
        training = rows.take(split.training[:_FOREST_ROWS])
        X = np.asfortranarray(training.X)
        tree = partial(
            ExtraTreeRegressor,
            max_depth=_MOST_DEPTH,
            max_features=min(columns, max(_MOST_TRIED_COLUMNS, round(2 * columns**0.5))),
            random_state=np.random.RandomState([rows.seed, split.held_out[0]]),
        )
        return [tree().fit(X, training.y, training.weights, check_input=False) for _ in range(count)]

    forests = on_every_core(grow, rows.splits())
    kept = max(min(_KEPT_TREES, _KEPT_NODES // forests[0][0].tree_.node_count) // len(forests), 1)
    return CrossFit(
        learner=Trees.joined([_grown(model) for forest in forests for model in forest[:kept]]),
        out_of_fold=rows.out_of_fold([partial(_predicted, forest) for forest in forests]),
    )
