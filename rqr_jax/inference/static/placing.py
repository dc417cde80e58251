"""Where the passes over a static fit's rows run, before and after its sampling."""

from typing import TypeVar

from rqr_jax.inference.runner.checkpoint import CHECKPOINTER
from rqr_jax.runtime.devices import platform
from rqr_jax.runtime.kernel_arrays import on_device

_Tree = TypeVar("_Tree")

# In members × rows × columns. For less, NumPy on a CPU finishes before a compiler would.
# With one member it is as quick at any size, and needs less memory.
_WORK_WORTH_COMPILING = 2**23


def for_row_passes(arrays: _Tree, members: int, design_size: int, dtype: str) -> _Tree:
    """The arrays on the device, which makes the passes compiled programs; or as they are, in NumPy."""
    checkpointer = CHECKPOINTER.get()
    # The first release's checkpoints carry on only from NumPy's very numbers.
    is_from_first_release = checkpointer is not None and checkpointer.is_from_first_release
    is_large_grid = members > 1 and members * design_size >= _WORK_WORTH_COMPILING
    if platform() == "cpu" and (is_from_first_release or not is_large_grid):
        return arrays
    return on_device(arrays, dtype)
