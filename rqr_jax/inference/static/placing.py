"""Where the passes over a static fit's rows run, before and after its sampling."""

from typing import TypeVar

from rqr_jax.inference.runner.checkpoint import CHECKPOINTER
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.kernel_arrays import on_device

_Tree = TypeVar("_Tree")

# In members × rows × columns. For less, NumPy on a CPU finishes before a compiler would.
_WORK_WORTH_COMPILING = 2**23


def for_row_passes(arrays: _Tree, work: int, dtype: str) -> _Tree:
    """The arrays on the device, which makes the passes compiled programs; or as they are, in NumPy."""
    checkpointer = CHECKPOINTER.get()
    # The first release's checkpoints carry on only from NumPy's very numbers.
    is_from_first_release = checkpointer is not None and checkpointer.is_from_first_release
    if platform() == "cpu" and (work < _WORK_WORTH_COMPILING or is_from_first_release):
        return arrays
    return on_device(arrays, dtype)
