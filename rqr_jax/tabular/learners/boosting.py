"""Boosted trees: grown by LightGBM, and then stored as plain arrays and evaluated without walking them.

Each split that sends a row right rules out the leaves on its left. The row's leaf is the first that none rules out
(Lucchese et al., QuickScorer, 2015). That needs only comparisons and bitwise ands, which run on many rows at once.
"""

import re
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.runtime.threads import on_every_core
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.base import CrossFit, FoldedRows, Prediction, Split, as_thresholds

# One bit for each leaf.
_LEAVES = 32
_ALL_LEAVES = np.uint32(2**_LEAVES - 1)
_MOST_TREES = 2048
# Rows and columns are padded to these, so that most tables share compiled code.
_COLUMN_STEP = 32
_ROW_BLOCK = 1024
_FEW_ROWS = 16
_ROWS_WORTH_THREADS = 50_000
# On more rows than this, one model of them all, at a slower rate, is as good as the folds' average and far smaller.
_ROWS_TO_REFIT = 3000
_SLOWING = 2.4
# The folds' models then only give held-out errors and a count of trees, so they learn faster.
_HASTE = 1.6


class _DeviceTrees(NamedTuple):
    """`Boosted`, padded to one size. The first so many trees are ``used``."""

    features: Array
    thresholds: Array
    kept: Array
    leaves: Array
    used: Array


@jax.jit
def _summed_leaves(trees: _DeviceTrees, columns: Array) -> Array:
    def add_tree(tree: Array, total: Array) -> Array:
        def survivors(split: int) -> Array:
            values = jax.lax.dynamic_index_in_dim(
                columns, trees.features[tree, split], keepdims=False, allow_negative_indices=False
            )
            return jnp.where(values > trees.thresholds[tree, split], trees.kept[tree, split], _ALL_LEAVES)

        leaf = jax.lax.clz(reduce(and_, map(survivors, range(_LEAVES - 1)))).astype(jnp.int32)
        return total + trees.leaves.at[tree, leaf].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.lax.fori_loop(0, trees.used, add_tree, jnp.zeros(columns.shape[1], trees.leaves.dtype))


def _field(text: str, name: str, dtype: type) -> np.ndarray:
    """One row for each tree of LightGBM's saved model, padded with zeros."""
    lines = re.findall(rf"\n{name}=(.*)", text)
    values: np.ndarray = np.zeros((len(lines), _LEAVES), dtype)
    counts = np.array([line.count(" ") + bool(line) for line in lines])
    values[np.arange(_LEAVES) < counts[:, None]] = np.array(" ".join(lines).split(), dtype)
    return values


def _leaf_ranges(children: Indices, splits: Indices) -> tuple[Indices, Indices]:
    """How many leaves are under each node, and the place of its first one from the left.

    ``children`` is (2, trees, splits). The splits come first among the nodes, each before its children.
    """
    sizes = np.ones((len(splits), 2 * _LEAVES), int)
    firsts = np.zeros_like(sizes)
    for split in reversed(range(splits.max())):
        (trees,) = np.nonzero(splits > split)
        sizes[trees, split] = sizes[trees, children[:, trees, split]].sum(0)
    for split in range(splits.max()):
        (trees,) = np.nonzero(splits > split)
        left, right = children[:, trees, split]
        firsts[trees, left] = firsts[trees, split]
        firsts[trees, right] = firsts[trees, split] + sizes[trees, left]
    return sizes, firsts


@storable("boosted-trees")
@dataclass(frozen=True)
class Boosted:
    """Each array is (trees, 32). A row past a split's threshold keeps only the leaves whose bits are set in ``kept``.

    The ``leaves`` run from left to right, and the first has the highest bit. The trees add up.
    """

    features: Indices
    thresholds: Floats
    kept: np.ndarray
    leaves: Floats

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From ``Booster.model_to_string``, in which leaf ``k`` is the child ``−1 − k``."""
        counts = _field(text, "num_leaves", int)[:, 0]
        children = np.array([_field(text, name, int) for name in ("left_child", "right_child")])
        children = np.where(children < 0, _LEAVES - 1 - children, children)
        sizes, firsts = _leaf_ranges(children, counts - 1)
        left_sizes = np.take_along_axis(sizes, children[0], axis=1)
        ruled_out = (2**left_sizes - 1) << np.maximum(_LEAVES - firsts[:, :_LEAVES] - left_sizes, 0)
        trees, leaves = np.nonzero(np.arange(_LEAVES) < counts[:, None])
        values = np.zeros((len(counts), _LEAVES), np.float32)
        values[trees, firsts[trees, _LEAVES + leaves]] = _field(text, "leaf_value", float)[trees, leaves]
        return cls(
            features=_field(text, "split_feature", np.int32),
            thresholds=as_thresholds(_field(text, "threshold", float)),
            kept=np.where(np.arange(_LEAVES) < counts[:, None] - 1, ~ruled_out.astype(np.uint32), _ALL_LEAVES),
            leaves=values,
        )

    @classmethod
    def averaged(cls, models: list[Self]) -> Self:
        return cls(
            features=np.vstack([model.features for model in models]),
            thresholds=np.vstack([model.thresholds for model in models]),
            kept=np.vstack([model.kept for model in models]),
            leaves=np.vstack([model.leaves for model in models]) / np.float32(len(models)),
        )

    @cached_property
    def _on_device(self) -> _DeviceTrees:
        padding = [(0, -len(self.leaves) % _MOST_TREES), (0, 0)]
        return _DeviceTrees(
            features=jax.device_put(np.pad(self.features, padding)),
            thresholds=jax.device_put(np.pad(self.thresholds, padding)),
            kept=jax.device_put(np.pad(self.kept, padding)),
            leaves=jax.device_put(np.pad(self.leaves, padding)),
            used=jax.device_put(np.int32(len(self.leaves))),
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    def __call__(self, X: Floats) -> Prediction:
        size = _FEW_ROWS if len(X) <= _FEW_ROWS else _ROW_BLOCK
        sums = []
        for first in range(0, max(len(X), 1), size):
            part = X[first : first + size].T
            columns = np.zeros((len(part) + -len(part) % _COLUMN_STEP, size), np.float32)
            columns[: len(part), : part.shape[1]] = part
            sums.append(np.asarray(_summed_leaves(self._on_device, columns)))
        return Prediction.without_hints(np.concatenate(sums, dtype=float)[: len(X)])


class Boosting(NamedTuple):
    """How hard each fold's trees work, and whether many rows get one model of them all for prediction."""

    learning_rate: float
    most_trees: int
    may_refit: bool = False


def fit_boosted(rows: FoldedRows, boosting: Boosting, **changes: float | str) -> CrossFit:
    """``changes`` replace the settings that suit so many rows. Under ``objective="gamma"`` it predicts a log mean."""
    import lightgbm
    from joblib import cpu_count

    count = len(rows.y)
    splits = rows.splits()
    refits = boosting.may_refit and count > _ROWS_TO_REFIT
    haste = _HASTE if refits else 1
    learning_rate = haste * boosting.learning_rate
    settings = {
        "objective": "l2",
        "learning_rate": learning_rate,
        "num_leaves": int(np.clip(count**0.5 / 2, 8, _LEAVES)),
        "min_data_in_leaf": int(np.clip(count / 200, 3, 20)),
        "feature_fraction_bynode": 0.7,
        "min_data_in_bin": 1,
        "use_missing": False,
        "num_threads": max(cpu_count() // len(splits), 1) if count > _ROWS_WORTH_THREADS else 1,
        "force_col_wise": True,
        "deterministic": True,
        "seed": rows.seed,
        "verbose": -1,
    } | changes
    # The columns are binned once, for all the folds.
    weights = rows.weights if np.ptp(rows.weights) else None
    binned = lightgbm.Dataset(rows.X, rows.y, weight=weights, params=settings, free_raw_data=False).construct()
    patience = max(round(1.2 / learning_rate), 5)

    def fit(split: Split) -> Boosted:
        booster = lightgbm.train(
            settings,
            binned.subset(split.training),
            round(boosting.most_trees / haste),
            valid_sets=[binned.subset(split.held_out)],
            callbacks=[lightgbm.early_stopping(patience, verbose=False)],
            keep_training_booster=True,
        )
        return Boosted.from_text(booster.model_to_string())

    models = on_every_core(fit, splits)
    learner = Boosted.averaged(models)
    if refits:
        rounds = round(_SLOWING * (1 + 1 / len(splits)) * len(learner.leaves) / len(models))
        slower = settings | {"learning_rate": learning_rate / _SLOWING}
        learner = Boosted.from_text(
            lightgbm.train(slower, binned, rounds, keep_training_booster=True).model_to_string()
        )
    return CrossFit(learner=learner, out_of_fold=rows.out_of_fold(models))
