"""Pickling a `WorkerSpec` and its keys for a worker that was not forked."""

import ast
import functools
import io
import pickle
import sys
import types
from collections import ChainMap
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from dataloader.core.by_value import with_cloudpickle
from dataloader.core.credentials import Secret
from dataloader.core.errors import DataLoaderError
from dataloader.core.spec import Reducers
from dataloader.workers.transport.codec import Origins

# Functions and classes travel in one of these ways. One serves a whole spec, because those that go
# by value get a copy of their globals, apart from the module that the worker imports.
IMPORTABLE = "by name, if the worker is sure to find them"
BY_VALUE = "by value"
BY_NAME = "by name"  # This is tried last, for functions whose globals cannot be pickled.


def dump_spec(spec: Any) -> tuple[bytes, str]:
    """Return the pickle, and the way that has worked.

    Call this while multiprocessing pickles a process, so that its locks and arrays can go.
    """
    shared = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    # torch's reducers move tensors into /dev/shm, which may be too small for them.
    copied = {kind: f for kind, f in shared.items() if not kind.__module__.startswith("torch")}
    problem = ""
    # A failed try has still listed its descriptors, and no process starts with one listed twice.
    descriptors = getattr(get_spawning_popen(), "_fds", [])
    listed = len(descriptors)
    for way in (IMPORTABLE, BY_VALUE, BY_NAME):
        for reducers in (shared, copied):
            try:
                return _dump_with_origins(spec, way, reducers), way
            except Exception as error:
                del descriptors[listed:]
                problem = f"{type(error).__name__}: {error}" if way == BY_VALUE else problem
    raise DataLoaderError(
        "cannot pickle the dataset, collate_fn or worker_init_fn for a worker process: "
        f"{problem}. Open files and connections in the worker, on first use or in "
        "worker_init_fn, or pass multiprocessing_context='fork'."
    )


def dump_spec_for_ray(spec: Any) -> bytes:
    """Pickle for another machine, which has neither the main script nor this one's descriptors."""
    try:
        return _dump_with_origins(spec, BY_VALUE, {})
    except Exception as error:
        raise DataLoaderError(
            "cannot pickle the dataset, collate_fn or worker_init_fn for a Ray actor: "
            f"{type(error).__name__}: {error}. Open files and connections in the worker, on first "
            "use or in worker_init_fn."
        ) from error


def _dump_with_origins(spec: Any, way: str, reducers: Reducers) -> bytes:
    pickler = with_cloudpickle(_Pickler)(way, reducers)
    pickler.dump(spec)
    pickler.dump({kind: id(kind) for kind in pickler.copied})
    return bytes(pickler.file.getvalue())


def load_spec(data: bytes) -> tuple[Any, Origins]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    return unpickler.load(), unpickler.load()


def dump_keys(keys: Any, way: str, reducers: Reducers) -> bytes:
    """Use the spec's way if possible, so that a key's class is the one that the dataset knows."""
    try:
        pickler = with_cloudpickle(_Pickler)(way, {}, reducers)
        pickler.dump(keys)
    except Exception:
        if way == BY_VALUE:
            raise
        return dump_keys(keys, BY_VALUE, reducers)
    return bytes(pickler.file.getvalue())


class _Pickler(pickle.Pickler):
    def __init__(self, way: str, table: Reducers, reducers: Reducers | None = None) -> None:
        cloudpickles: Any = self.dispatch_table
        self.dispatch_table = ChainMap(dict(table), cloudpickles)
        self.file = io.BytesIO()
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL)
        self.copied: list[type] = []
        self._way = way
        self._reducers = reducers or {}

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Secret:
            return value.reduce_for_worker()
        reducer = self._reducers.get(type(value))
        if reducer is not None:
            return reducer(value)
        if self._way == BY_VALUE:
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented and isinstance(value, type):
                self.copied.append(value)
            return reduced
        if self._way == IMPORTABLE and isinstance(value, type | types.FunctionType):
            name = value.__qualname__.partition(".")[0]
            if value.__module__ == "__main__" and name not in _importable_from_main():
                raise pickle.PicklingError(f"a worker cannot import {name}")
        return NotImplemented


@functools.cache
def _importable_from_main() -> frozenset[str]:
    """Find the names that the main script defines when a worker imports it. A notebook has none."""
    path = Path(getattr(sys.modules["__main__"], "__file__", None) or "__main__.py")
    try:
        if path.stem != "__main__":  # multiprocessing does not import a file of this name.
            return frozenset(_defined(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        pass
    return frozenset()


def _defined(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not (isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from _defined(child)
