"""The form in which our objects are pickled: a version, and plain values under fixed keys.

Users keep pickles for years, in checkpoints and in files of hyperparameters. Left to itself, pickle
would name each of our classes, its module and its private attributes, and none of them could ever
change. Instead a pickle names only `new_object` and `new_value`, which must stay in this module.
Each class goes by a fixed name from `stored_classes.py`, which also gives the one exception, and
each attribute by a fixed key.

Every object is still an object of its own in the pickle. So two datasets that share an index share
it afterwards, and a user's class may hold any of ours.
"""

import copyreg
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, SupportsIndex

from dataloader.core.errors import DataLoaderError
from dataloader.core.imports import is_library_module
from dataloader.core.stored_classes import HOMES

VERSION = 2

Keys = Mapping[str, str | None]  # This maps an attribute to its key. None leaves it out.
_PARTS = frozenset({"version", "fields", "attributes"})
_WAYS_TO_PICKLE = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
_NAMES = {home: name for name, home in HOMES.items()}

# Each of these gets an object and a state without a version, and returns the attributes of today.
upgrades: list[Callable[[Any, dict[str, Any]], dict[str, Any]]] = []


class Stored:
    """A class lists its private attributes in `_stored_as`. Any others keep their own names."""

    _stored_as: ClassVar[Keys] = {}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind = type(self)
        if _pickles_itself(kind):
            return super().__reduce_ex__(protocol)
        usual: Any = super().__reduce_ex__(2)
        make, arguments, attributes, *items = usual
        name = _NAMES.get(f"{kind.__module__}:{kind.__qualname__}")
        if name is not None and make is copyreg.__newobj__:  # type: ignore[attr-defined]
            make = new_object
            arguments = (name,)
        return make, arguments, _to_stored(attributes or {}, _keys_of(kind)), *items

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict) and state.keys() == _PARTS:
            vars(self).update(_from_stored(state, _keys_of(type(self))))
            return
        # This is from an earlier release, or from a subclass that makes its own state.
        if isinstance(state, dict):
            for upgrade in upgrades:
                state = upgrade(self, state)
        getattr(super(), "__setstate__", partial(_set_as_pickle_does, self))(state)


def stored_value(name: str, *arguments: Any) -> tuple[Any, ...]:
    """Return this from `__reduce__`, for what the home of this name makes from the arguments."""
    return new_value, (name, VERSION, *arguments)


def new_object(name: str) -> Any:
    kind = _find(name)
    return kind.__new__(kind)


def new_value(name: str, version: int, *arguments: Any) -> Any:
    _require_known(version)
    return _find(name)(*arguments)


def _find(name: str) -> Any:
    if name not in HOMES:
        raise DataLoaderError(
            f"this release does not know the pickled {name!r}: upgrade dataloader"
        )
    module, _, member = HOMES[name].partition(":")
    # An import would wait for ever if a loop runs while that module is being imported.
    return getattr(sys.modules.get(module), member, None) or getattr(import_module(module), member)


def _require_known(version: int) -> None:
    if version > VERSION:
        raise DataLoaderError(
            f"the pickle has format version {version}, and this release reads up to {VERSION}: "
            "upgrade dataloader"
        )


def _keys_of(kind: type) -> dict[str, str | None]:
    keys: dict[str, str | None] = {}
    for base in reversed(kind.__mro__):
        keys.update(vars(base).get("_stored_as", {}))
    return keys


def _to_stored(attributes: dict[str, Any], keys: Keys) -> dict[str, Any]:
    fields = {}
    others = {}
    for name, value in attributes.items():
        if name not in keys:
            others[name] = value
        elif keys[name] is not None:
            fields[keys[name]] = value
    return {"version": VERSION, "fields": fields, "attributes": others}


def _from_stored(state: dict[str, Any], keys: Keys) -> dict[str, Any]:
    _require_known(state["version"])
    names = {key: name for name, key in keys.items()}
    fields = {names[key]: value for key, value in state["fields"].items()}
    return {**fields, **state["attributes"]}


def _pickles_itself(kind: type) -> bool:
    """Such a subclass expects the usual state, which is its attributes."""
    for base in kind.__mro__[:-1]:
        members = vars(base)
        has_own_way = members.get("__slots__") or any(name in members for name in _WAYS_TO_PICKLE)
        if has_own_way and not is_library_module(base.__module__):
            return True
    return False


def _set_as_pickle_does(target: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    vars(target).update(attributes or {})
    for name, value in (slots or {}).items():
        setattr(target, name, value)
