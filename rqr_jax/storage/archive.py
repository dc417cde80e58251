"""The saved file: a NumPy ``.npz`` archive of plain arrays, and a JSON header that says how they nest.

Only classes marked `storable` are rebuilt, so loading runs no code from the file.
"""

import json
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from rqr_jax.storage.atomic import FilePath, replacing
from rqr_jax.storage.migrations import FORMAT_VERSION, upgrade
from rqr_jax.storage.tree import Node, decode, encode

FORMAT_NAME = "rqr-jax"
_SIGNS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, AttributeError, EOFError, LookupError, TypeError, ValueError)


def write(path: FilePath, content: object) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> Node:
        name = f"array{len(arrays)}"
        arrays[name] = array
        return {"array": name}

    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "content": encode(content)}
    arrays["header"] = np.frombuffer(json.dumps(header, default=set_aside).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def _with_arrays(node: Node, arrays: np.lib.npyio.NpzFile) -> Node:
    """The tree with each array in place of its name. A mapping's own keys are the user's, and may be any text."""
    if isinstance(node, list):
        return [_with_arrays(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    children = "dict" if "dict" in node else "fields"
    return node | {children: {key: _with_arrays(item, arrays) for key, item in node[children].items()}}


def read(path: FilePath) -> object:
    with Path(path).open("rb") as file:
        return read_from(file, path)


def read_from(file: IO[bytes], path: FilePath) -> object:
    try:
        arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(arrays["header"].tobytes())
        if header["format"] != FORMAT_NAME:
            raise ValueError(f"The format is {header['format']!r}.")
        version = int(header["version"])
        if version <= FORMAT_VERSION:
            return decode(upgrade(_with_arrays(header["content"], arrays), version))
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(f"{path} is not an rqr-jax model, or it is damaged or cut short.") from error
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade rqr-jax."
    )
