"""The ways in which one object holds another, and paths along them that any process can follow."""

import functools
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from dataloader.core import references
from dataloader.core.bytecode import names_in

ATTRIBUTE = "attribute"  # It is one of an object, a class or a module.
ITEM = "item"
INDEX = "index"
CELL = "cell"
GLOBAL = "global"
SCRIPT = "script"  # It is a global of the main script, whatever the holder.
BASE = "base"  # Its key is a place in the order of the object's classes.
PART = "part"  # This is an attribute that is never changed, such as a method's `__self__`.

_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    FunctionType: ("__defaults__", "__kwdefaults__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}


class Absent:
    """This class stands for a value that is not there."""


class Link(NamedTuple):
    way: str
    key: Any


Path = tuple[Link, ...]


def get(holder: Any, step: Link) -> Any:
    way, key = step
    if way == PART:
        return getattr(holder, key)
    if way == SCRIPT:
        return getattr(sys.modules["__main__"], key, Absent)
    if way == BASE:
        return type(holder).__mro__[key]
    if way == INDEX:
        base: Any = list if isinstance(holder, list) else tuple
        return base.__getitem__(holder, key) if key < base.__len__(holder) else Absent
    if way == ITEM:
        return dict.get(holder, key, Absent)
    if way == GLOBAL:
        return holder.__globals__.get(key, Absent)
    return (cells_of(holder) if way == CELL else attributes_of(holder)).get(key, Absent)


def put(holder: Any, step: Link, value: Any) -> None:
    """Set or delete a value without running the user's code, which has run where it was changed."""
    way, key = step
    if way == CELL:
        cell = holder.__closure__[holder.__code__.co_freevars.index(key)]
        _put_attribute(object, cell, "cell_contents", value)
    elif way == ATTRIBUTE and isinstance(holder, type):
        _put_attribute(type, holder, key, value)
    elif way == ATTRIBUTE and key in references.slot_names(type(holder)):
        _put_attribute(object, holder, key, value)
    elif way == ATTRIBUTE:
        _put_item(references.attributes(holder), key, value)
    else:
        _put_item(holder.__globals__ if way == GLOBAL else holder, key, value)


def _put_attribute(base: Any, holder: Any, name: str, value: Any) -> None:
    if value is Absent:
        with suppress(AttributeError):
            base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


def _put_item(holder: dict[Any, Any], key: Any, value: Any) -> None:
    base: Any = OrderedDict if isinstance(holder, OrderedDict) else dict
    if value is Absent:
        base.pop(holder, key, None)
    else:
        base.__setitem__(holder, key, value)


def attributes_of(value: Any) -> dict[str, Any]:
    if issubclass(type(value), type):
        return {
            name: member
            for name, member in vars(value).items()
            if type(member) is FunctionType or not name.startswith(("__", "_abc"))
        }
    own = references.attributes(value)
    return own | dict(references.slots(value)) if references.slot_names(type(value)) else own


def cells_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def globals_of(function: FunctionType) -> dict[str, Any]:
    namespace = function.__globals__
    names = names_in(function.__code__).globals
    return {name: namespace[name] for name in names if name in namespace}


def members_used(function: FunctionType) -> Iterator[tuple[str, ModuleType, tuple[str, ...]]]:
    """Yield each module of the user's that it reads, with its global's name and the names used."""
    for name, value in globals_of(function).items():
        if type(value) is ModuleType and references.is_users_module(vars(value)):
            yield name, value, names_in(function.__code__).every


def fixed_parts(value: Any) -> Iterator[tuple[Link, Any]]:
    kind = type(value)
    for name in next((names for each, names in _PARTS.items() if kind is each), ()):
        yield Link(PART, name), getattr(value, name)
    if not issubclass(kind, type):
        for at, base in enumerate(kind.__mro__[:-1]):
            if references.is_users_class(base):
                yield Link(BASE, at), base


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Test for a class of a library that may not have been imported."""
    home = sys.modules.get(module)
    kinds = tuple(getattr(home, name) for name in names if hasattr(home, name))
    return issubclass(type(value), kinds)
