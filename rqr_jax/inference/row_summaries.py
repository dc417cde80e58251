"""How summaries over many rows are shared out, and where their figures are collected."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.streaming import Spread
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.threads import on_every_core

# Fewer values than this are sorted in NumPy, in less time than a compilation takes.
_VALUES_WORTH_COMPILING = 10**8
_STREAMED_ROWS = {"cpu": 1024}
_ACCELERATOR_STREAMED_ROWS = 2**15

# A member of the grid, and some rows.
Place = tuple[int, slice]


def is_worth_compiling(shape: Sequence[int], rows: int) -> bool:
    """For the members, chains and draws of this ``shape``."""
    return 2 * math.prod(shape) * rows >= _VALUES_WORTH_COMPILING and math.prod(shape[1:]) > 1


def even_chunks(rows: int, wanted: int = 0) -> list[slice]:
    """All of one size, so that they share compiled code. The last may overlap the one before."""
    most = max(wanted, _STREAMED_ROWS.get(platform(), _ACCELERATOR_STREAMED_ROWS))
    size = min(rows, 64 * math.ceil(rows / math.ceil(rows / most) / 64))
    return [slice(first, first + size) for first in (*range(0, rows - size, size), rows - size)]


def band_levels(credibility: float) -> Floats:
    if not 0 < credibility < 1:
        raise ValueError(f"credibility must lie strictly between 0 and 1; got {credibility!r}.")
    return np.array([1 - credibility, 1 + credibility]) / 2


class Summaries(dict[str, Floats]):
    """Each of two quantities' mean, deviation and credible band, shaped (members, rows)."""

    def __init__(self, names: Sequence[str], members: int, rows: int) -> None:
        spreads = (f"{name}_{figure}" for name in names for figure in ("sd", "low", "high"))
        super().__init__({label: np.empty((members, rows)) for label in (*names, *spreads)})
        self._names = names

    def fill(self, place: Place, spread: Spread, centre: Floats | float = 0.0) -> None:
        for index, name in enumerate(self._names):
            self[name][place] = centre + spread.mean[index]
            self[f"{name}_sd"][place] = spread.sd[index]
            self[f"{name}_low"][place], self[f"{name}_high"][place] = centre + spread.band[:, index]


def fill_in_parallel(fill: Callable[[Place], None], members: int, chunks: list[slice]) -> None:
    """The first place goes alone, or every thread would compile the program."""
    first, *others = product(range(members), chunks)
    fill(first)
    on_every_core(fill, others)
