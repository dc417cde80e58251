"""What the learners share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, RowSelection


class Prediction(NamedTuple):
    value: Floats  # (rows,)
    hints: Floats  # (rows, hints): the logs of any spreads that say how far off it may be.

    @classmethod
    def without_hints(cls, value: Floats) -> Self:
        return cls(value=value, hints=np.zeros((len(value), 0)))

    def take(self, rows: RowSelection) -> Self:
        return self._replace(value=self.value[rows], hints=self.hints[rows])


Learner = Callable[[Floats], Prediction]


class CrossFit(NamedTuple):
    """The average of the folds' learners, and each row's prediction from the one that did not see it."""

    learner: Learner
    out_of_fold: Prediction


def padded_blocks(X: Floats, size: int) -> Floats:
    """(blocks, size, columns). With one shape, a row's result does not depend on how many come with it."""
    return np.pad(X, [(0, -len(X) % size if len(X) else size), (0, 0)]).reshape(-1, size, X.shape[1])


def as_thresholds(values: Floats) -> Floats:
    """In single precision. Rounding down keeps every single-precision row on its side."""
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)


class Split(NamedTuple):
    training: Indices
    held_out: Indices


class FoldedRows(NamedTuple):
    """Fold ``k``'s learner is fitted to the rows of the other folds. Its own rows may tell it when to stop."""

    X: Floats
    y: Floats
    weights: Floats
    fold: Indices
    seed: int

    def splits(self) -> list[Split]:
        """One for each fold. The rows are shuffled, so the first ones are a fair sample."""
        return [
            Split(training=np.flatnonzero(self.fold != fold), held_out=np.flatnonzero(self.fold == fold))
            for fold in range(self.fold.max() + 1)
        ]

    def take(self, rows: RowSelection) -> Self:
        return self._replace(X=self.X[rows], y=self.y[rows], weights=self.weights[rows], fold=self.fold[rows])

    def mean_error(self, values: Floats | float) -> float:
        return float(np.average(np.abs(self.y - values), weights=self.weights))

    def out_of_fold(self, learners: Sequence[Learner]) -> Prediction:
        """Each row's prediction from the learner that did not see it."""
        held_out = [split.held_out for split in self.splits()]
        parts = [learner(self.X[rows]) for learner, rows in zip(learners, held_out, strict=True)]
        joined = Prediction(
            value=np.concatenate([part.value for part in parts]), hints=np.concatenate([part.hints for part in parts])
        )
        return joined.take(np.argsort(np.concatenate(held_out)))
