"""The subjects that an identifier names, and how much they differ."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.data.columns import checksums, labels


def subject_keys(column: pd.Series) -> Indices:
    """A checksum of each row's label, since a saved file should name nobody. A blank is a negative key of its own."""
    values = labels(column)
    keys = checksums(values.categories).astype(np.int64)[values.codes]
    return np.where(column.isna(), -1 - np.arange(len(column)), keys)


def places_among(known: Indices, keys: Indices) -> Indices:
    """Each key's place among the sorted ``known`` ones, or −1."""
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where((known[places] == keys) & (keys >= 0), places, -1)


class SubjectMeans(NamedTuple):
    """A one-way analysis of variance. ``places`` is each row's among the sorted ``keys``."""

    keys: Indices
    places: Indices
    counts: Indices
    means: Floats
    within: float
    between: float

    @classmethod
    def of(cls, keys: Indices, values: Floats) -> Self:
        distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
        means = np.bincount(places, values) / counts
        rows = len(values)
        within = np.sum((values - means[places]) ** 2) / max(rows - len(counts), 1)
        excess = counts @ (means - values.mean()) ** 2 - (len(counts) - 1) * within
        between = max(excess / max(rows - counts @ counts / rows, 1), 0)
        return cls(keys=distinct, places=places, counts=counts, means=means, within=within + 1e-300, between=between)

    def trust(self, counts: Indices) -> Floats:
        """The weight that the mean of so many rows deserves, against no effect at all."""
        return counts * self.between / (counts * self.between + self.within)
