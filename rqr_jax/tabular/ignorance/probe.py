"""Ask the fitted features what some learning rows would get if one of their values were different."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Indices
from rqr_jax.data.columns import NumberColumn
from rqr_jax.data.encoding import Encoder
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.learners.own import Given

_ROWS = (32, 200)
_CHANGES_AT_ONCE = 10
# Over all the columns, the probes have about this many encoded values.
_VALUES = 2 * 10**7


class Probe(NamedTuple):
    """Values are borrowed from other rows, so that the table keeps its own types for a user's model."""

    encoder: Encoder
    features: Callable[[Given], Features]
    learning: Given

    @property
    def rows(self) -> Indices:
        """The learning rows are shuffled, so the first ones are a fair sample."""
        count = int(np.clip(_VALUES / (len(self.encoder.columns) * self.encoder.width), *_ROWS))
        return np.arange(min(count, len(self.learning.X)))

    def borrowing(self, column: int, rows: Indices, lenders: Indices) -> Given:
        """These ``rows``, each with its lender's value in the table's ``column``."""
        changed = self.learning.take(rows)
        span = self.encoder.spans[column]
        changed.X[:, span] = self.learning.X[lenders, span]
        table = changed.table.copy(deep=False)
        table.isetitem(column, self.learning.table.iloc[lenders, column].array)
        return changed._replace(table=table)

    def blanked(self, column: int) -> Given:
        """With the encoding of an unknown value. In the table itself, a typical value stands for that."""
        described = self.encoder.columns[column]
        span = self.encoder.spans[column]
        values = self.learning.X[:, span]
        blank = np.zeros(values.shape[1])
        if isinstance(described, NumberColumn):
            blank[:] = [described.median, 1][: len(blank)]
        typical = np.argmin(np.abs(values - blank).sum(1))
        changed = self.borrowing(column, self.rows, np.full(len(self.rows), typical))
        changed.X[:, span] = blank
        return changed

    def answers(self, changes: Iterable[Given]) -> Iterator[Features]:
        """The features of each, from a few calls, since each call has a fixed cost."""
        changes = iter(changes)
        while batch := list(islice(changes, _CHANGES_AT_ONCE)):
            table = pd.concat([each.table for each in batch], ignore_index=True)
            features = self.features(self.learning._replace(table=table, X=np.vstack([each.X for each in batch])))
            ends = np.cumsum([len(each.X) for each in batch])
            yield from map(features.take, map(slice, [0, *ends], ends))
