"""Checksums of fitted rows, by which a report can tell that it is not looking at held-out ones."""

import zlib
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats
from rqr_jax.data.encoding import Encoder
from rqr_jax.runtime.chunks import row_chunks
from rqr_jax.storage.records import storable

_MOST_ROWS = 10_000
# With fewer lone rows than this, as in a table of a few cells, fresh rows often equal fitted ones.
_TELLING_SHARE = 0.7


def _checksums(encoder: Encoder, table: pd.DataFrame, y: Floats) -> np.ndarray:
    """Sorted. They are stored, so this function is part of the saved format."""
    chunks = row_chunks(len(y), encoder.width)
    parts = (np.column_stack([encoder.quiet_design(table.iloc[chunk]), y[chunk]]).astype("<f4") + 0 for chunk in chunks)
    return np.sort(np.array([zlib.crc32(row.tobytes()) for part in parts for row in part], np.uint32))


@storable("fitted-rows")
class FittedRows(NamedTuple):
    """The ``checksums`` are of this ``share`` of the rows."""

    checksums: np.ndarray
    share: float

    @classmethod
    def of(cls, encoder: Encoder, table: pd.DataFrame, y: Floats) -> Self:
        some = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
        return cls(checksums=_checksums(encoder, table.iloc[some], y[some]), share=len(some) / len(y))

    def are_among(self, encoder: Encoder, table: pd.DataFrame, y: Floats) -> bool:
        """Whether most of these rows were fitted."""
        some = np.flatnonzero(~np.isnan(y))[: round(_MOST_ROWS / self.share)]
        found = _checksums(encoder, table.iloc[some], y[some])
        _, counts = np.unique(self.checksums, return_counts=True)
        if np.sum(counts == 1) < _TELLING_SHARE * len(self.checksums):
            return np.array_equal(found, self.checksums)
        return bool(np.isin(found, self.checksums).sum() > len(found) * self.share / 2)
