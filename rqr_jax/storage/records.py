"""The classes that can be saved, each under a tag of its own.

A class may be renamed or moved freely. Its tag and the names of its fields are the format: changing one needs a
new version in `storage.migrations`. ``tests/fixtures/records.json`` lists them all, and a test holds the code to it.
"""

import dataclasses
import importlib
from collections.abc import Callable
from numbers import Integral
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}
# By tag, the module that is slow to import, and so is left until a file needs its class.
DEFERRED: dict[str, str] = {}


def storable(tag: str) -> Callable[[_Class], _Class]:
    """Let a dataclass or named tuple be saved, field by field, under this ``tag``."""

    def register(cls: _Class) -> _Class:
        taken = CLASSES.get(tag, cls)
        # Reloading a module, as a notebook may, defines the same class again.
        if _full_name(taken) != _full_name(cls):
            raise ValueError(f"{_full_name(cls)} cannot have the tag {tag!r}, which is that of {_full_name(taken)}.")
        CLASSES[tag] = cls
        TAGS[cls] = tag
        return cls

    return register


def class_of(tag: str) -> type:
    if tag in DEFERRED:
        importlib.import_module(DEFERRED[tag])
    return CLASSES[tag]


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def field_names(cls: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return tuple(vars(cls)["_fields"])


def storable_seed(random_state: object) -> int | None:
    """A generator's state is spent by the fit, so only a whole number is worth storing."""
    return int(random_state) if isinstance(random_state, Integral) else None
