"""What tells one checkpointed run from any other. A digest is stored, so what it reads is part of the format."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from rqr_jax.inference.runner.chains import KernelState
from rqr_jax.inference.runner.programs import Inputs
from rqr_jax.inference.runner.schedule import Stops
from rqr_jax.storage.records import TAGS


def _parts(value: object) -> Iterator[bytes | memoryview]:
    if dataclasses.is_dataclass(value):
        yield TAGS.get(type(value), "").encode()
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: item[0])
    if isinstance(value, tuple | list):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _parts(item)
    elif value is None or isinstance(value, str):
        yield repr(value).encode()
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _parts(jax.random.key_data(value))
    elif (array := np.ascontiguousarray(value)).dtype == object:
        yield from _parts(array.tolist())
    else:
        yield f"{array.dtype}{array.shape}".encode()
        yield array.ravel().view(np.uint8).data


def digest_of(value: object) -> str:
    """Of numbers, text and arrays, in any nest of records."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part)
    return digest.hexdigest()


def run_digest(call_digest: str, start: KernelState, stops: Stops) -> str:
    """It reads what the user gave, and no number that was computed, which another device might not repeat."""
    shapes = [np.shape(values) for values in jax.tree.leaves(start)]
    return digest_of((call_digest, TAGS[type(start)], shapes, stops.sweeps, stops.places))


def first_release_digest(inputs: Inputs, start: KernelState, key_data: np.ndarray, stops: Stops) -> str:
    """The starting state is read in the order of its arrays' names, less any step-size tuning."""
    named = jax.tree.leaves_with_path(start)
    state = {path[-1].name: values for path, values in named if path[0].name != "tuning"}
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves((inputs.model, inputs.target, state, key_data, stops.sweeps, stops.places)):
        shards = [shard.data for shard in leaf.addressable_shards] if isinstance(leaf, jax.Array) else [leaf]
        for shard in shards:
            digest.update(np.ascontiguousarray(shard).data)
    return digest.hexdigest()
