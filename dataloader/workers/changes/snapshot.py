"""A snapshot of all that the dataset and `collate_fn` refer to, and the patches since.

Persistent workers keep their copies of the dataset, so a change that the program makes between two
loops has to be sent to them. The snapshot compares by identity, and so runs none of the user's
code. Whatever a patch cannot express raises `NeedsNewWorkers`, which costs speed and no result.
"""

import array
import sys
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, Protocol

from dataloader.core import references
from dataloader.core.abilities import HasAbilities
from dataloader.core.generators import own_generator_test
from dataloader.core.imports import is_library_module
from dataloader.core.spec import WorkerSpec
from dataloader.core.walk import Parts, Reference, is_plain, walk
from dataloader.core.wrappers import parts_of
from dataloader.workers.changes import arrays, places
from dataloader.workers.changes.containers import (
    ContentSnapshot,
    FieldsSnapshot,
    ListSnapshot,
    SetSnapshot,
)
from dataloader.workers.changes.patches import Edit, NeedsNewWorkers, Patch
from dataloader.workers.changes.places import Link, Path, is_instance
from dataloader.workers.changes.rows import RowsSnapshot

_FEW = 32  # A container with more entries than this holds rows, unless they are datasets or steps.
_MOST_PARTS = 4096  # With more, even those are taken for rows.
_MOST_OBJECTS = 200_000
_DEEPEST = 64
_MOST_COPIED_BYTES = 512 << 20


class _Part(Protocol):
    def edit(self, whole: bool) -> Edit | None:
        """Return what has changed. If `whole`, a list or an array that has is sent in full."""


@dataclass
class _Node:
    value: Any
    kind: type
    parts: list[_Part] = field(default_factory=list)
    children: list[tuple[Path, Any]] = field(default_factory=list)
    # The snapshots of these wait until all other objects are known.
    has_rows: list[FieldsSnapshot | ListSnapshot] = field(default_factory=list)
    size: int | None = None  # An array or a frame has this many bytes.
    has_elements: bool = False  # If so, `parts` has the snapshot of that array or frame.


class Snapshot:
    def __init__(self, spec: WorkerSpec) -> None:
        self.roots = {"dataset": spec.dataset, "collate_fn": spec.collate_fn}
        self.paths: dict[int, Path] = {}  # These lead to each object, by its id.
        # A worker has these classes and functions too. A notebook may define others later.
        self.script = {id(v): (k, v) for k, v in _members_of_script() if _is_code(v)}
        self._nodes: dict[int, _Node] = {}
        self._changed: set[int] = set()
        self._is_generator = own_generator_test()
        self.renew()

    def is_of(self, spec: WorkerSpec) -> bool:
        same_dataset = spec.dataset is self.roots["dataset"]
        return same_dataset and spec.collate_fn == self.roots["collate_fn"]

    def patches(self, whole: bool) -> list[Patch]:
        """Return what has changed since `renew`, or raise `NeedsNewWorkers`."""
        found = []
        for address, node in self._nodes.items():
            if type(node.value) is not node.kind:
                raise NeedsNewWorkers
            for part in node.parts:
                edit = part.edit(whole)
                if edit is not None:
                    self._changed.add(address)
                    found.append(Patch(self.paths[address], edit))
        return found

    def renew(self) -> None:
        """Take in the changes that `patches` has found. What has not changed is not read again."""
        unchanged = {k: node for k, node in self._nodes.items() if k not in self._changed}
        self._nodes = {}
        self.paths = {}
        self._changed = set()
        for _ in walk(self.roots, partial(self._enter, unchanged)):
            pass
        self._add_rows()
        self._add_arrays()

    def _enter(self, unchanged: dict[int, _Node], reference: Reference) -> Parts:
        """Give an object its node and its path. The names of its parts are paths from it."""
        if reference.holder is None:
            return [((Link(places.PART, name),), root) for name, root in self.roots.items()]
        path = self.paths.get(id(reference.holder.value), ()) + reference.name
        if len(self._nodes) == _MOST_OBJECTS or len(path) > _DEEPEST:
            return ()
        value = reference.value
        node = unchanged.get(id(value)) or self._read(value)
        self._nodes[id(value)] = node
        self.paths[id(value)] = path
        return node.children

    def _read(self, value: Any) -> _Node:
        node = _Node(value, type(value))
        with suppress(Exception):  # No odd object may keep a loop from starting.
            node.size = _size_of(value)
            if node.size is None and not self._is_generator(value):
                node.parts = list(_parts_of(value))
                self._add_children(node)
            elif is_instance(value, "numpy.ma", "MaskedArray"):
                node.parts = [FieldsSnapshot(places.ATTRIBUTE, lambda: {"_mask": value._mask})]
                self._add_children(node)
        return node

    def _add_children(self, node: _Node) -> None:
        children: list[tuple[Path, Any]] = []
        children += (((step,), part) for step, part in places.fixed_parts(node.value))
        for part in node.parts:
            if isinstance(part, FieldsSnapshot | ListSnapshot):
                if part.way in (places.ITEM, places.INDEX) and _holds_rows(part):
                    node.has_rows.append(part)
                else:
                    steps = ((Link(part.way, key),) for key in part.keys())  # noqa: SIM118
                    children += zip(steps, part.values(), strict=True)
        if type(node.value) is FunctionType and references.is_users_function(node.value):
            for name, module, used in places.members_used(node.value):
                # Each function uses other members, so the module has a node for each.
                children.append(((Link(places.GLOBAL, name),), _Members(module, used)))
        node.children = [child for child in children if not is_plain(child[1])]

    def _add_rows(self) -> None:
        for node in self._nodes.values():
            for part in node.has_rows:
                if part.rows is None or not part.rows.relies_on <= self._nodes.keys():
                    with suppress(Exception):
                        part.rows = RowsSnapshot(part.values(), self._nodes, self._is_row)

    def _is_row(self, value: Any) -> bool:
        if issubclass(type(value), list | dict | set | deque):
            return True
        is_data = not is_plain(value) and not callable(value) and not self._is_generator(value)
        return is_data and _has_own_attributes(value)

    def _add_arrays(self) -> None:
        """The smallest come first, so that no image data keeps the labels from being copied."""
        room = _MOST_COPIED_BYTES
        sized = [(node.size, node) for node in self._nodes.values() if node.size is not None]
        for size, node in sorted(sized, key=lambda pair: pair[0]):
            room -= size
            if not node.has_elements:
                node.has_elements = True
                with suppress(Exception):
                    node.parts += _snapshots_of_array(node.value, size, has_room=room >= 0)
                    if room >= 0:
                        node.parts += map(self._cells, arrays.objects_in(node.value))

    def _cells(self, objects: tuple[Any, ...]) -> ListSnapshot:
        """A change inside an object in an array or a frame is noticed, but cannot be sent."""
        cells = ListSnapshot(objects)
        cells.rows = RowsSnapshot(cells.values(), self._nodes, self._is_row)
        return cells


@dataclass
class _Members:
    """The members of one of the user's modules that a function uses."""

    module: ModuleType
    names: tuple[str, ...]

    def read(self) -> dict[str, Any]:
        members = vars(self.module)
        return {name: members[name] for name in self.names if name in members}


def _members_of_script() -> list[tuple[str, Any]]:
    return list(references.attributes(sys.modules.get("__main__")).items())


def _is_code(value: Any) -> bool:
    is_code = issubclass(type(value), type | FunctionType)
    return is_code and getattr(value, "__module__", None) == "__main__"


def _parts_of(value: Any) -> Iterator[_Part]:
    kind = type(value)
    if kind is _Members:
        yield FieldsSnapshot(places.ATTRIBUTE, value.read)
        return
    if kind is FunctionType:
        if value.__closure__:
            yield FieldsSnapshot(places.CELL, partial(places.cells_of, value))
        if references.is_users_function(value):
            yield FieldsSnapshot(places.GLOBAL, partial(places.globals_of, value))
    elif issubclass(kind, dict):
        yield FieldsSnapshot(places.ITEM, lambda: value)
    elif issubclass(kind, list | tuple):
        yield ListSnapshot(value)
    elif issubclass(kind, set):
        yield SetSnapshot(value)
    elif issubclass(kind, deque | bytearray | array.array):
        yield ContentSnapshot(value)
    if kind is not OrderedDict and _has_own_attributes(value):
        yield FieldsSnapshot(places.ATTRIBUTE, partial(places.attributes_of, value))


def _has_own_attributes(value: Any) -> bool:
    """Whether its attributes are the program's to change, and not a library's inner workings."""
    kind = type(value)
    if issubclass(kind, type):
        return references.is_users_class(value)
    if kind is FunctionType:
        return references.is_users_function(value)
    if issubclass(kind, UserDict | UserList | ChainMap):
        return True
    if is_library_module(kind.__module__):
        return callable(value) or issubclass(kind, HasAbilities) or bool(parts_of(value))
    return not references.is_closed(kind) and not issubclass(kind, ModuleType)


def _holds_rows(part: FieldsSnapshot | ListSnapshot) -> bool:
    if part.size <= _FEW or part.size > _MOST_PARTS:
        return part.size > _FEW
    samples = {id(type(value)): value for value in part.values()}
    return not any(callable(each) or _is_dataset(each) for each in samples.values())


def _is_dataset(value: Any) -> bool:
    if issubclass(type(value), list | tuple | dict) or arrays.is_array(value):
        return False
    has_samples = hasattr(type(value), "__getitem__") or hasattr(type(value), "__iter__")
    return has_samples and (_has_own_attributes(value) or _is_frame(value))


def _is_frame(value: Any) -> bool:
    return is_instance(value, "pandas", "DataFrame", "Series")


def _size_of(value: Any) -> int | None:
    if _is_frame(value):
        return int(value.size) * 8
    if is_instance(value, "paddle", "Tensor"):
        return 0
    return int(value.nbytes) if arrays.is_array(value) else None


def _snapshots_of_array(value: Any, size: int, has_room: bool) -> list[_Part]:
    if _is_frame(value):
        return [arrays.FrameSnapshot(value)] if has_room else []
    if not arrays.is_array(value):
        return [arrays.SampledSnapshot(value)]
    if arrays.is_shared(value):
        return []
    is_copied = has_room and size <= arrays.MOST_BYTES
    return [arrays.ArraySnapshot(value) if is_copied else arrays.SampledSnapshot(value)]
