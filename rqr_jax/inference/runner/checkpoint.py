"""Save a long run as it goes, so that the same call can carry on after an interrupt or a kill."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from rqr_jax.inference.runner.chains import KernelState
from rqr_jax.inference.runner.draws import AnyDraws
from rqr_jax.inference.runner.programs import Inputs
from rqr_jax.inference.runner.schedule import Stops
from rqr_jax.storage import archive
from rqr_jax.storage.atomic import FilePath
from rqr_jax.storage.records import storable

SECONDS_BETWEEN_SAVES = 10.0


@storable("run-progress")
class Progress(NamedTuple):
    slots_done: int
    state: KernelState
    draws: AnyDraws


@storable("run")
class Run(NamedTuple):
    digest: str
    progress: Progress | None


@storable("checkpoint")
class Checkpoint(NamedTuple):
    """A call can make several runs, such as the batches of a grid.

    A run that the first release began has to go on with its target: by default independent roots, and covariates
    that are not centred.
    """

    runs: tuple[Run, ...]
    is_from_first_release: bool = False


def run_digest(inputs: Inputs, start: KernelState, key_data: np.ndarray, stops: Stops) -> str:
    """Tells one run from any other. It is stored, so the arrays that it reads, and their order, are the format.

    The starting state is read in the order of its arrays' names, less any step-size tuning, which follows from them.
    """
    named = jax.tree.leaves_with_path(start)
    state = {path[-1].name: values for path, values in named if path[0].name != "tuning"}
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves((inputs.model, inputs.target, state, key_data, stops.sweeps, stops.places)):
        shards = [shard.data for shard in leaf.addressable_shards] if isinstance(leaf, jax.Array) else [leaf]
        for shard in shards:
            digest.update(np.ascontiguousarray(shard).data)
    return digest.hexdigest()


class Checkpointer:
    """Follows one call through its runs, in order."""

    def __init__(self, path: Path) -> None:
        found = archive.read(path) if path.exists() else Checkpoint(runs=())
        if not isinstance(found, Checkpoint):
            raise ValueError(f"{path} is a saved model, not a checkpoint. Name another file.")
        self.is_from_first_release = found.is_from_first_release
        self._path = path
        self._runs = list(found.runs)
        self._current = -1
        self._next_save = 0.0

    def begin(self, digest: str) -> Progress | None:
        """Move to the next run, and give what an earlier call saved of it."""
        self._current += 1
        if self._current == len(self._runs):
            self._runs.append(Run(digest=digest, progress=None))
        run = self._runs[self._current]
        if run.digest != digest:
            raise ValueError(
                f"{self._path} is the checkpoint of other data or options. Delete it, or name another file."
            )
        return run.progress

    def keep(self, progress: Progress, is_last: bool) -> None:
        started = time.monotonic()
        if not is_last and started < self._next_save:
            return
        self._runs[self._current] = self._runs[self._current]._replace(progress=jax.device_get(progress))
        checkpoint = Checkpoint(runs=tuple(self._runs), is_from_first_release=self.is_from_first_release)
        archive.write(self._path, checkpoint)
        # However large the file grows, saving takes at most a twentieth of the time.
        self._next_save = time.monotonic() + max(SECONDS_BETWEEN_SAVES, 20 * (time.monotonic() - started))


CHECKPOINTER: ContextVar[Checkpointer | None] = ContextVar("checkpointer", default=None)


@contextmanager
def checkpointing(path: FilePath | None) -> Iterator[bool]:
    """Gives whether the file is of a run that the first release began."""
    checkpointer = None if path is None else Checkpointer(Path(path))
    token = CHECKPOINTER.set(checkpointer)
    try:
        yield checkpointer is not None and checkpointer.is_from_first_release
    finally:
        CHECKPOINTER.reset(token)
