"""What a user's object refers to: its attributes, entries, closures, globals and classes.

It reads them without calling properties or `__getattr__`, and at a cost that does not grow with a
dataset's rows. The order is fixed, since a generator's numbers depend on its place in it.
"""

import functools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from dataloader.core.bytecode import names_in
from dataloader.core.imports import is_library_module
from dataloader.core.walk import Parts, Reference, WalkBudget, is_plain, walk

# These go by id, since a metaclass may have made its classes unhashable.
_CONTAINERS = frozenset(map(id, (list, tuple, set, dict, OrderedDict)))
# Steps, other objects and data each have this many references, so that data cannot hide a step.
_BUDGETS = (3000, 1000, 300)
_MOST_PARTS = 256
_SAMPLED = 16  # Of a list or dict of data, this many entries are read.
# The objects of these packages hold data, or lead to the whole program.
_CLOSED = {*sys.stdlib_module_names, "numpy", "pandas", "pyarrow", "PIL", "h5py", "ray"}
_CLOSED -= {"argparse", "types"}  # Their namespaces hold the user's settings.
_FRAMEWORKS = {*_CLOSED, "argparse", "types", "torch", "torchvision", "paddle", "dataloader"}

_LOADERS = {"BaseLoader", "DataLoader", "Trainer", "Accelerator", "Optimizer"}
_TRAINERS = {*_FRAMEWORKS, "lightning", "pytorch_lightning", "transformers", "accelerate"}
_GENERATORS = {"Random", "RandomState", "Generator"}


def references_of(owner: Any, is_leaf: Callable[[Any], bool] | None = None) -> Iterator[Reference]:
    """Walk over all that `owner` refers to, without entering a leaf."""

    def parts_to_see(reference: Reference) -> Parts:
        if is_leaf is not None and reference.holder is not None and is_leaf(reference.value):
            return ()
        return [(name, _unless_empty(value)) for name, value in parts(reference.value)]

    return walk(owner, parts_to_see, WalkBudget(_BUDGETS, _queue_of))


def _unless_empty(value: Any) -> Any:
    """Each of torch's modules has a dozen empty dicts."""
    return None if id(type(value)) in _CONTAINERS and not value else value


def _queue_of(value: Any) -> int:
    kind = type(value)
    if issubclass(kind, dict):
        return 0 if _is_step(next(iter(dict.values(value)), None)) else 2
    if kind is list or kind is tuple:
        return 0 if value and _is_step(value[0]) else 2
    return 0 if callable(value) else 1


def is_closed(kind: type) -> bool:
    """A dataset may refer back to a loader or trainer, whose generators and state are not its."""
    return _package(kind) in _CLOSED or _derives_from(kind, _LOADERS, _TRAINERS)


def _derives_from(kind: type, names: set[str], packages: set[str]) -> bool:
    return any(base.__name__ in names and _package(base) in packages for base in kind.__mro__)


def attributes(value: Any) -> dict[str, Any]:
    with suppress(Exception):
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
        if issubclass(type(found), dict):
            return found
    return {}


def is_users_class(kind: type) -> bool:
    """Whether a class comes from the user's own files, and not from a library."""
    home = attributes(sys.modules.get(str(kind.__module__))).get("__file__")
    return _package(kind) not in _FRAMEWORKS and not _is_installed_file(str(home))


def _is_installed_file(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def _package(kind: Any) -> str:
    return _package_of(kind.__module__)


def _package_of(module: object) -> str:
    package = str(module).partition(".")[0]
    return "" if package == "dataloader" and not is_library_module(module) else package


def parts(value: Any) -> Parts:
    kind = type(value)
    if kind is FunctionType:
        return _function_parts(value)
    if kind is MethodType:
        return [("__self__", value.__self__), ("__func__", value.__func__)]
    if kind is BuiltinMethodType:
        return [("__self__", value.__self__)]
    if issubclass(kind, type):
        return _class_parts(value)
    if issubclass(kind, functools.partial):
        return [("func", value.func), *entries(value.args), *value.keywords.items()]
    if is_closed(kind) or issubclass(kind, ModuleType):
        return entries(value)
    own = list(islice(attributes(value).items(), _MOST_PARTS))
    return [*entries(value), *own, *slots(value), ("__class__", kind)]


def entries(value: Any) -> list[tuple[str, Any]]:
    """They are copied in one call, since another thread may be adding to them."""
    kind = type(value)
    if issubclass(kind, dict):
        items = list(islice(dict.items(value), _MOST_PARTS))
        if len(items) > _SAMPLED and not _is_step(items[0][1]):
            del items[4 * _SAMPLED :]
        return [(str(k) if is_plain(k) else f"#{at}", v) for at, (k, v) in enumerate(items)]
    if issubclass(kind, list | tuple):
        base: Any = list if issubclass(kind, list) else tuple
        size = base.__len__(value)
        holds_data = size > _SAMPLED and not _is_step(base.__getitem__(value, 0))
        cut = slice(0, size, size // _SAMPLED) if holds_data else slice(_MOST_PARTS)
        return list(zip(map(str, range(size)[cut]), base.__getitem__(value, cut), strict=False))
    return []


def _is_step(value: Any) -> bool:
    return callable(value) or _derives_from(type(value), _GENERATORS, _FRAMEWORKS)


def slots(value: Any) -> Iterator[tuple[str, Any]]:
    for name, member in slot_names(type(value)).items():
        with suppress(AttributeError):
            yield name, member.__get__(value)


def slot_names(kind: type) -> dict[str, Any]:
    """Return the descriptor of each slot of a class."""
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    }


def _class_parts(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        if _package(base) not in _FRAMEWORKS:
            has_own_code = is_users_class(base)
            for name, value in list(vars(base).items()):
                if type(value) is staticmethod or type(value) is classmethod:
                    value = value.__func__
                if type(value) is FunctionType:
                    if has_own_code and name != "__init__":
                        yield name, value
                elif not name.startswith(("__", "_abc")):
                    yield name, value


def _function_parts(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents
    yield from entries(function.__defaults__)
    yield from (function.__kwdefaults__ or {}).items()
    if is_users_function(function):
        yield from globals_of(function)


def is_users_function(function: FunctionType) -> bool:
    is_installed = _is_installed_file(function.__code__.co_filename)
    return not is_installed and _package(function) not in _FRAMEWORKS


def globals_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the globals that it reads, and what it takes from the user's own modules."""
    names = names_in(function.__code__)
    namespace = function.__globals__
    for name in filter(namespace.__contains__, names.globals):
        value = namespace[name]
        if not issubclass(type(value), ModuleType):
            yield name, value
        elif is_users_module(members := attributes(value)):
            for member in filter(members.__contains__, names.every):
                yield f"{name}.{member}", members[member]


def is_users_module(members: dict[str, Any]) -> bool:
    package = _package_of(members.get("__name__"))
    return package not in _FRAMEWORKS and not _is_installed_file(str(members.get("__file__")))
