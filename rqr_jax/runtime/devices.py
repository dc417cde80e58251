"""The devices that a fit runs on, and the precision that suits them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import jax


def devices() -> list[jax.Device]:
    """Every device of every process, unless `jax.default_device` names one."""
    chosen = jax.default_device.value
    if chosen is None:
        return jax.devices()
    return jax.local_devices(backend=chosen)[:1] if isinstance(chosen, str) else [chosen]


def platform() -> str:
    return str(devices()[0].platform)


def native_dtype() -> str:
    """A TPU has no float64 of its own."""
    return "float32" if platform() == "tpu" else "float64"


@contextmanager
def on_host() -> Iterator[None]:
    """JAX in float64 on this host's CPU, for small serial work that an optimizer calls many times."""
    device = jax.default_device.value
    if platform() != "cpu":
        with suppress(RuntimeError):  # JAX_PLATFORMS can leave the CPU out.
            device = jax.local_devices(backend="cpu")[0]
    with jax.default_device(device), jax.enable_x64(True):
        yield


@contextmanager
def on_float64_device() -> Iterator[None]:
    """JAX in float64: on the default device if it has that precision, and otherwise on the host."""
    with nullcontext() if native_dtype() == "float64" else on_host(), jax.enable_x64(True):
        yield
