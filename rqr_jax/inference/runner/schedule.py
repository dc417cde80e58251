"""How long the chains run, which of their draws are stored, and the keys that they use."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import DTypeLike

from rqr_jax.core.arrays import Indices
from rqr_jax.core.checks import FitWarning, as_positive, check_choice, check_count, check_size
from rqr_jax.runtime.devices import native_dtype
from rqr_jax.storage.records import storable

MOST_SWEEPS = 20_000_000
MOST_CHAINS = 4096
_DEFAULT_WARMUP = 500


class Stops(NamedTuple):
    """Where one run pauses. Slot ``i`` sweeps from ``sweeps[i]`` to ``sweeps[i + 1]``, and then records a draw.

    That draw is stored at ``places[i]``, or dropped where the place is −1.
    """

    sweeps: Indices
    places: Indices
    stored: int  # Draws in each chain once the run ends.
    earlier: slice  # The draws of earlier runs that are still stored.


@storable("schedule")
@dataclass(frozen=True)
class Schedule:
    chains: int
    warmup: int
    thin: int
    seed: int
    dtype: str
    most_stored: int | None = None  # Draws in each chain, if their memory is limited.

    @classmethod
    def checked(cls, *, chains: int, warmup: int | None, thin: int, seed: int, dtype: DTypeLike | None) -> Self:
        if check_count("seed", seed, least=0) >= 2**63:
            raise ValueError(f"seed must be below 2**63; got {seed}.")
        if check_count("chains", chains) > MOST_CHAINS:
            raise ValueError(f"chains is {chains:,}, and the limit is {MOST_CHAINS:,}.")
        dtype = native_dtype() if dtype is None else dtype
        dtype_name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        return cls(
            chains=int(chains),
            warmup=check_count("warmup", _DEFAULT_WARMUP if warmup is None else warmup, least=0),
            thin=check_count("thin", thin),
            seed=int(seed),
            dtype=check_choice("dtype", dtype_name, ("float64", "float32")),
        )

    @contextmanager
    def precision(self) -> Iterator[None]:
        """The context in which JAX computes in this dtype, matrix products included."""
        with jax.enable_x64(self.dtype == "float64"), jax.default_matmul_precision("highest"):
            yield

    def checked_draws(self, draws: object, drawn: int = 0) -> int:
        """How many to take, after those already ``drawn``."""
        count = check_count("draws", draws)
        sweeps = self.warmup + (drawn + count) * self.thin
        if sweeps > MOST_SWEEPS:
            raise ValueError(f"warmup + draws × thin is {sweeps:,} sweeps a chain, and the limit is {MOST_SWEEPS:,}.")
        return count

    def check_stored_size(self, members: int, draws: int, bytes_each: int) -> None:
        what = f"{members:,} tilt(s) × {self.chains:,} chains × {draws:,} draws"
        size = members * self.chains * draws * bytes_each
        check_size(what, size, "Ask for fewer draws; thin= keeps the run as long.")

    def within_budget(self, draws: int, bytes_per_draw: int, memory_gib: float) -> Self:
        """``bytes_per_draw`` is for one chain, over all tilts."""
        each = bytes_per_draw * self.chains
        most = int(float(as_positive("memory_gib", memory_gib)) * 2**30 // each)
        if most < 1:
            raise ValueError(f"One draw of all chains takes {each / 2**30:.3g} GiB, and memory_gib is {memory_gib:g}.")
        schedule = replace(self, most_stored=most)
        if (stride := schedule.stride(draws)) > 1:
            warnings.warn(
                f"One draw in {stride} is stored, to stay within memory_gib={memory_gib:g}. All {draws:,} a chain "
                f"would take {draws * each / 2**30:.3g} GiB.",
                FitWarning,
                stacklevel=3,
            )
        return schedule

    def stride(self, draws: int) -> int:
        """One draw in this many is stored. It is a power of two, so a longer run stores a subset of a shorter's."""
        return 1 if self.most_stored is None else 2 ** (draws // (self.most_stored + 1)).bit_length()

    def stops(self, draws: int, *, discard: int = 0, swept: int = 0, drawn: int = 0) -> Stops:
        """For a run that has ``swept`` and ``drawn`` so many, and will ``discard`` some sweeps before its ``draws``."""
        stride = self.stride(drawn + draws)
        stored_before = drawn // stride
        stored = (drawn + draws) // stride
        begin = swept + discard
        end = begin + draws * self.thin
        kept = begin + (stride * np.arange(stored_before + 1, stored + 1) - drawn) * self.thin
        sweeps = np.unique(np.r_[swept : begin : self.thin, begin, kept, end])
        places = np.where(np.isin(sweeps[1:], kept), stored_before + np.searchsorted(kept, sweeps[1:]), -1)
        step = stride // self.stride(drawn)
        return Stops(sweeps=sweeps, places=places, stored=stored, earlier=slice(step - 1, None, step))

    def key_data(self) -> np.ndarray:
        streams = np.random.SeedSequence(self.seed).spawn(self.chains)
        return np.stack([stream.generate_state(2) for stream in streams])
