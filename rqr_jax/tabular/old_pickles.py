"""Open the pickle of a regressor from release 0.1.0, whose docs offered no other way to store a user's own model.

The classes that it names are gone. Each is read as a version 1 record, and upgraded as in a saved file.
"""

import pickle
from pathlib import Path

from rqr_jax.reports.peers import PeerRows
from rqr_jax.storage.atomic import FilePath
from rqr_jax.storage.migrations import upgrade
from rqr_jax.storage.migrations.from_version_1 import posteriors, tables
from rqr_jax.storage.tree import Node, decode
from rqr_jax.tabular.learners.own import OwnModel
from rqr_jax.tabular.regressor import IntervalRegressor

_RECORDS = tables.RULES.keys() | posteriors.RULES.keys()


class _OldRecord:
    """Stands in for one of that release's dataclasses, whose name each subclass has."""


def _version_1_tree(value: object) -> Node:
    if isinstance(value, _OldRecord):
        # The other attributes are caches.
        fields = {name: _version_1_tree(item) for name, item in vars(value).items() if not name.startswith("_")}
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"dict": {key: _version_1_tree(item) for key, item in value.items()}}
    return [_version_1_tree(item) for item in value] if isinstance(value, tuple) else value


class _OldRegressor(IntervalRegressor):
    """Becomes a plain `IntervalRegressor` as it is unpickled, even inside a pipeline or a search."""

    def __setstate__(self, state: dict[str, object]) -> None:
        state = {name: value for name, value in state.items() if name != "posterior_"}
        if "fitted_" in state:
            state["fitted_"] = decode(upgrade(_version_1_tree(state["fitted_"]), version=1))
            state |= {"clusters_": None, "time_": None}
        self.__dict__.update(state, clusters=None, time=None, side="both")
        self.__class__ = IntervalRegressor  # type: ignore[assignment]


_KEPT = {"IntervalRegressor": _OldRegressor, "OwnModel": OwnModel, "PeerRows": PeerRows}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] != "rqr_jax":
            return super().find_class(module, name)
        if name in _KEPT:
            return _KEPT[name]
        if name not in _RECORDS:
            raise ValueError(
                f"This pickle holds a {name}, and so is not of a regressor from release 0.1.0. Open it with pickle "
                "in the release that wrote it, and call save."
            )
        return type(name, (_OldRecord,), {})


def unpickle_regressor(path: FilePath) -> object:
    """What `pickle.dump` wrote under release 0.1.0: an `IntervalRegressor`, or an object that holds some.

    Like any unpickling this runs code from the file, so use it only on a file that you trust.
    """
    with Path(path).open("rb") as file:
        content = _Unpickler(file).load()
    if isinstance(content, _OldRecord):
        raise ValueError(f"{path} holds a {type(content).__name__}. Unpickle it under release 0.1.0, and call save.")
    return content
