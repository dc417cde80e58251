"""Objects as a tree of JSON values with NumPy arrays at its leaves, and back.

A tuple is a list, a mapping is ``{"dict": {key: node}}``, and a record is ``{"tag": tag, "fields": {name: node}}``.
"""

from typing import Any, TypeAlias

import numpy as np

from rqr_jax.storage.records import TAGS, class_of, field_names

# Whatever a file holds. A node of the wrong kind fails where it is used, and the file is reported as damaged.
Node: TypeAlias = Any


def record(tag: str, /, **fields: Node) -> Node:
    return {"tag": tag, "fields": fields}


def encode(value: object) -> Node:
    if tag := TAGS.get(type(value)):
        return record(tag, **{name: encode(getattr(value, name)) for name in field_names(type(value))})
    if isinstance(value, dict):
        return {"dict": {key: encode(item) for key, item in value.items()}}
    if type(value) is tuple:
        return [encode(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, np.ndarray | str | int | float):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be saved. Give its class a tag with @storable.")


def decode(node: Node) -> object:
    if isinstance(node, list):
        return tuple(decode(item) for item in node)
    if not isinstance(node, dict):
        return node
    if "dict" in node:
        return {key: decode(item) for key, item in node["dict"].items()}
    return class_of(node["tag"])(**{name: decode(item) for name, item in node["fields"].items()})
