"""Save a long run as it goes, so that the same call can carry on after an interrupt or a kill."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from rqr_jax.inference.runner.chains import KernelState
from rqr_jax.inference.runner.digests import digest_of, first_release_digest, run_digest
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


def _first_hosts_bytes(path: Path) -> bytes:
    """Hosts that read files of their own could begin at different sweeps, and would wait for each other for ever."""
    content = path.read_bytes() if jax.process_index() == 0 and path.exists() else b""
    # As two numbers, because JAX may have no 64-bit integers.
    high, low = multihost_utils.broadcast_one_to_all(np.array(divmod(len(content), 2**30), np.int32)).tolist()
    padded = content.ljust(high * 2**30 + low + 1)
    return bytes(np.asarray(multihost_utils.broadcast_one_to_all(np.frombuffer(padded, np.uint8)), np.uint8)[:-1])


def _stored(path: Path) -> object:
    if jax.process_count() == 1:
        return archive.read(path) if path.exists() else Checkpoint(runs=())
    content = _first_hosts_bytes(path)
    return archive.read_from(io.BytesIO(content), path) if content else Checkpoint(runs=())


class Checkpointer:
    """Follows one call through its runs, in order. Of several hosts, only the first reads and writes the file."""

    def __init__(self, path: Path, call_digest: str) -> None:
        found = _stored(path)
        if not isinstance(found, Checkpoint):
            raise ValueError(f"{path} is a saved model, not a checkpoint. Name another file.")
        self.is_from_first_release = found.is_from_first_release
        self._path = path
        self._call_digest = call_digest
        self._runs = list(found.runs)
        self._current = -1
        self._next_save = 0.0

    def begin(self, inputs: Inputs, start: KernelState, key_data: np.ndarray, stops: Stops) -> Progress | None:
        """Move to the next run, and give what an earlier call saved of it."""
        if self.is_from_first_release:
            digest = first_release_digest(inputs, start, key_data, stops)
        else:
            digest = run_digest(self._call_digest, start, stops)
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
        if jax.process_index() > 0 or (not is_last and started < self._next_save):
            return
        self._runs[self._current] = self._runs[self._current]._replace(progress=jax.device_get(progress))
        checkpoint = Checkpoint(runs=tuple(self._runs), is_from_first_release=self.is_from_first_release)
        archive.write(self._path, checkpoint)
        # However large the file grows, saving takes at most a twentieth of the time.
        self._next_save = time.monotonic() + max(SECONDS_BETWEEN_SAVES, 20 * (time.monotonic() - started))


CHECKPOINTER: ContextVar[Checkpointer | None] = ContextVar("checkpointer", default=None)


@contextmanager
def checkpointing(path: FilePath | None, call: object) -> Iterator[bool]:
    """``call`` holds the user's data and options. Gives whether the file is of a run that the first release began."""
    checkpointer = None if path is None else Checkpointer(Path(path), digest_of(call))
    token = CHECKPOINTER.set(checkpointer)
    try:
        yield checkpointer is not None and checkpointer.is_from_first_release
    finally:
        CHECKPOINTER.reset(token)
