"""A description of the values that a dataset's or a transform's code reads and does not set.

What that code sets is its own affair: a file that it opens on first use, or its latest draws.
"""

import functools
import os
import pickle
import re
import sys
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dataloader._imports import is_library_module
from dataloader.core import references
from dataloader.core.bytecode import Names, methods_reached, names_in

LOADING = frozenset({"__getitem__", "__getitems__", "__iter__", "__next__", "__len__"})

_CACHE = re.compile(r"(?i)cache|memo(?!ry)")  # Such a container is filled without being set.
_MOST_VALUES = 2000
_SAMPLED = 256
_MOST_IN_FULL = 1 << 18  # Of a table with more entries, this many are read.

# A path begins with the number of its dataset and the attribute there.
Settings = dict[tuple[Any, ...], Any]
_Item = tuple[tuple[Any, ...], Any, Names]


class Describer:
    """It remembers what each class's code uses, so keep it from one epoch to the next."""

    def __init__(self) -> None:
        self._code: dict[tuple[int, frozenset[str]], tuple[type, Names, list[FunctionType]]] = {}

    def names(self, kind: type, first: frozenset[str]) -> Names:
        return self._reached(kind, first)[0]

    def describe(self, path: tuple[Any, ...], value: Any) -> Settings:
        """Describe a transform or another value, and read the tables that it uses in full."""
        return self._follow(deque([(path, value, Names())]), in_full=True)

    def describe_dataset(self, number: int, dataset: Any, but: tuple[str, ...]) -> Settings:
        names = self.names(type(dataset), LOADING)
        for name, value in list(references.attributes(dataset).items()):
            if name in names.used and type(value) is FunctionType:  # It may be given the dataset.
                names = names.join(names_in(value.__code__))
        own_code = self._reached(type(dataset), LOADING)[1]
        if any({"getattr", "vars"}.intersection(names_in(f.__code__).globals) for f in own_code):
            names = names.join(Names(frozenset(references.attributes(dataset))))
        names = Names(names.used.difference(but), names.assigned)
        return self._follow(deque(self._attributes((number,), dataset, names, LOADING)))

    def _follow(self, waiting: deque[_Item], in_full: bool = False) -> Settings:
        found: Settings = {}
        entered = {}
        while waiting and len(found) < _MOST_VALUES:
            path, value, names = waiting.popleft()
            with suppress(Exception):  # No odd object may keep a loop from starting.
                found[path] = _summary(value)
                if (content := _content(value, _MOST_IN_FULL if in_full else _SAMPLED)) is not None:
                    found[(*path, "content")] = content
                elif not references.is_plain(value) and id(value) not in entered:
                    entered[id(value)] = value
                    if in_full and _is_table(value, names):
                        found[(*path, "content")] = zlib.crc32(pickle.dumps(value))
                    waiting += self._parts(path, value, names)
        return found

    def _parts(self, path: tuple[Any, ...], value: Any, names: Names) -> list[_Item]:
        """`names` are those of the code that has the value in hand."""
        kind = type(value)
        if kind is MethodType:
            first = frozenset([value.__name__])
            own = self.names(type(value.__self__), first)
            return self._attributes(path, value.__self__, own, first)
        if kind is FunctionType or issubclass(kind, functools.partial):
            code = getattr(getattr(value, "func", value), "__code__", None)
            names = names if code is None else names_in(code)
            return [((*path, name), part, names) for name, part in references.parts(value)]
        if kind is BuiltinMethodType:
            return [((*path, "self"), value.__self__, names)]
        if issubclass(kind, list | tuple | dict):
            found = references.entries(value)
            # A dict that is read by constant keys may hold other settings, such as a learning rate.
            if issubclass(kind, dict) and any(name in names.used for name, _ in found):
                found = [
                    (name, part) for name, part in found if name in names.used or callable(part)
                ]
            return [((*path, name), part, names) for name, part in found]
        if references.is_closed(kind) or issubclass(kind, type) or is_dataset(value):
            return []
        if callable(value):  # torch's `__call__` leads to hooks, and then to `forward`.
            is_module = "_modules" in references.attributes(value)
            first = frozenset(["forward" if is_module else "__call__"])
            own = self.names(kind, first)
            return self._attributes(path, value, own.join(Names(frozenset(["_modules"]))), first)
        own = self.names(kind, names.used)
        return self._attributes(path, value, names.join(own), frozenset())

    def _attributes(
        self, path: tuple[Any, ...], owner: Any, names: Names, first: frozenset[str]
    ) -> list[_Item]:
        functions = self._reached(type(owner), first)[1]
        shared = {f"<{k}>": v for each in functions for k, v in references.globals_of(each)}
        for helper in shared.values():  # It may be handed an attribute, and read from that.
            if type(helper) is FunctionType and references.is_users_function(helper):
                names = names.join(Names(names_in(helper.__code__).used))
        read, found = names.used - names.assigned, {}
        for base in type(owner).__mro__[-2::-1]:
            found.update({name: vars(base)[name] for name in read.intersection(vars(base))})
        own = {**references.attributes(owner), **dict(references.slots(owner))}
        # A cached property is in both, and a method only in the class.
        lazy = {name for name, value in found.items() if type(value) is functools.cached_property}
        found = {
            name: value for name, value in found.items() if not hasattr(type(value), "__get__")
        }
        found.update({name: own[name] for name in read.intersection(own) - lazy})
        found |= shared
        return [
            ((*path, name), found[name], names)
            for name in sorted(found)
            if not name.startswith("__") and not _CACHE.search(name)
        ]

    def _reached(self, kind: type, first: frozenset[str]) -> tuple[Names, list[FunctionType]]:
        if (known := self._code.get((id(kind), first))) is None:
            functions = methods_reached(kind, first)
            names = functools.reduce(Names.join, (names_in(f.__code__) for f in functions), Names())
            own = list(filter(references.is_users_function, functions))
            known = self._code[id(kind), first] = kind, names, own
        return known[1:]


def is_dataset(value: Any) -> bool:
    if references.is_plain(value) or callable(value):
        return False
    return any(base.__name__.endswith(("Dataset", "ImageList")) for base in type(value).__mro__)


def _summary(value: Any) -> Any:
    """Return a small value that changes when this one does, apart from what it refers to."""
    kind = type(value)
    if kind is str or kind is bytes:
        return hash(value)
    if references.is_plain(value) or issubclass(kind, np.generic | Enum | os.PathLike):
        return repr(value)
    if kind is FunctionType:
        return value.__code__
    if is_dataclass(kind) and is_library_module(kind.__module__):  # These are small.
        return repr(value)
    if issubclass(kind, MethodType | BuiltinMethodType | np.ufunc | ModuleType | type):
        return value.__name__
    if issubclass(kind, list | tuple | set):
        return id(kind), len(value)
    if issubclass(kind, np.ndarray) and _content(value, 1) is not None:
        return value.shape
    # A table such as a DataFrame has a shape. Its replacement is another object.
    return id(value) if hasattr(kind, "shape") or is_dataset(value) else id(kind)


def _is_table(value: Any, names: Names) -> bool:
    """Whether it holds plain values, and is not a dict of settings that are read by name."""
    kind = type(value)
    if not issubclass(kind, list | tuple | set | dict) or len(value) > _MOST_IN_FULL:
        return False
    if issubclass(kind, dict):
        return names.used.isdisjoint(value) and references.is_plain(next(iter(value.values()), 0))
    return references.is_plain(next(iter(value), 0))


def _content(value: Any, most: int) -> Any:
    """Hash a sample of an array, unless workers may share its memory and so see its changes."""
    torch = sys.modules.get("torch")
    if torch is not None and issubclass(type(value), torch.Tensor):
        if not value.is_cpu or value.is_shared():
            return None
        # `numpy()` on the tensor itself would keep the user from resizing it.
        places = torch.arange(0, value.numel(), value.numel() // most + 1, device="cpu")
        sample = value.detach().take(places).view(torch.uint8).numpy()
        return value.is_inference() or value._version, zlib.crc32(sample)
    if not issubclass(type(value), np.ndarray):
        return None
    root = value
    while isinstance(root.base, np.ndarray):
        root = root.base
    if root.base is not None and type(root.base) is not bytes:
        return None
    return zlib.crc32(np.asarray(value).flat[:: value.size // most + 1].tobytes())
