"""Pickling a job for a worker, and its batches and exceptions for the way back."""

import io
import pickle
import sys
import traceback
import weakref
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle

from dataloader.core.errors import DataLoaderError
from dataloader.core.job import Reducers

# For each class that reached the worker by value, the id of the original in the parent.
Origins = Mapping[type, int]


def dump_job(job: Any) -> bytes:
    """Call this while multiprocessing pickles a process, so that its locks and arrays can go."""
    shared = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    # torch's reducers move tensors into /dev/shm, which may be too small for them.
    copied = {kind: f for kind, f in shared.items() if not kind.__module__.startswith("torch")}
    failure: Exception | None = None
    # By name last: by value takes a function's globals along, which may not be picklable.
    for by_value, reducers in ((True, shared), (True, copied), (False, shared)):
        try:
            return _dump_job(job, by_value, reducers)
        except Exception as error:
            failure = failure or error.with_traceback(None)
    raise DataLoaderError(
        "cannot pickle the dataset, collate_fn or worker_init_fn for a worker process: "
        f"{type(failure).__name__}: {failure}. Open files and connections in the worker, on first "
        "use or in worker_init_fn, or pass multiprocessing_context='fork'."
    )


def _dump_job(job: Any, by_value: bool, reducers: Mapping[type, Any]) -> bytes:
    file = io.BytesIO()
    pickler = _JobPickler(file, by_value, reducers)
    pickler.dump(job)
    pickler.dump({kind: id(kind) for kind in pickler.copied})
    return file.getvalue()


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: bool, reducers: Mapping[type, Any]) -> None:
        self.dispatch_table = ChainMap(dict(reducers), cloudpickle.Pickler.dispatch_table)
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.copied: list[type] = []
        self._by_value = by_value

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value) if self._by_value else NotImplemented
        if reduced is not NotImplemented and isinstance(value, type):
            self.copied.append(value)
        return reduced


def load_job(data: bytes) -> tuple[Any, Origins]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    return unpickler.load(), unpickler.load()


def dump_keys(keys: list[Any] | None) -> bytes:
    plain = keys is None or set(map(type, keys)) <= {int, str}
    data: bytes = (pickle if plain else cloudpickle).dumps(keys)
    return data


class Encoder:
    """Pickles in a worker. A class with no importable name maps back to the parent's own."""

    def __init__(self, reducers: Reducers, origins: Origins | None) -> None:
        self._reducers = reducers
        self._origins = origins  # None after a fork, where a class has the same id on both sides

    def batch(self, value: Any, lend: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
        file = io.BytesIO()
        pickler = _Pickler(file, 5, buffer_callback=lend)
        pickler.reducer_override = self._reduce  # type: ignore[method-assign]
        pickler.dump(value)
        return file.getvalue()

    def error(self, error: BaseException) -> tuple[bytes, str]:
        """The exception, with any part that cannot travel as its `repr`, and its traceback."""
        text = "".join(traceback.format_exception(error))
        kind: Any = type(error)
        builtin: Any = next(base for base in kind.__mro__ if _is_builtin_exception(base))
        with suppress(Exception):
            if kind.__reduce__ is not builtin.__reduce__ and self._travels(error):
                return self.batch((_restore_notes, (error, vars(error).get("__notes__")))), text
        with suppress(Exception):
            # Pickle would call the class's constructor, with arguments that it may not take.
            _, arguments, *state = builtin.__reduce__(error)
            attributes = {**(state[0] if state else {}), **_slots(error)}
            arguments = [self._portable(argument) for argument in arguments]
            attributes = {name: self._portable(value) for name, value in attributes.items()}
            return self.batch((_rebuild, (kind, builtin, arguments, attributes))), text
        return b"", text

    def _portable(self, value: Any) -> Any:
        return value if self._travels(value) else repr(value)

    def _travels(self, value: Any) -> bool:
        try:
            data = self.batch(value)
            if self._origins is None or _class_at.__name__.encode() not in data:
                pickle.loads(data)  # here, the parent's ids mean something only after a fork
        except Exception:
            return False
        return True

    def _reduce(self, value: Any) -> Any:
        if (reducer := self._reducers.get(type(value))) is not None:
            return reducer(value)
        if isinstance(value, type):
            if self._origins is not None:
                address = self._origins.get(value)
            else:
                address = None if _has_name(value) else id(value)
            if address is not None:
                return _class_at, (address, value.__name__)
        return NotImplemented


class _Pickler(pickle.Pickler):
    """Unlike its base, it takes attributes."""


def _has_name(kind: type) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for part in kind.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is kind


_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()


def _class_at(address: int, name: str) -> type:
    kind, seen, todo = _classes.get(address), set(), [object]
    while kind is None and todo:
        if id(candidate := todo.pop()) == address:
            kind = _classes[address] = candidate
        elif id(candidate) not in seen:
            seen.add(id(candidate))
            todo += type.__subclasses__(candidate)
    if kind is None or kind.__name__ != name:
        raise pickle.UnpicklingError(f"the class {name} exists only in the worker")
    return kind


def _is_builtin_exception(kind: type) -> bool:
    return kind.__module__ == "builtins" and issubclass(kind, BaseException)


def _slots(error: BaseException) -> dict[str, Any]:
    names = (name for base in type(error).__mro__ for name in vars(base).get("__slots__", ()))
    return {n: getattr(error, n) for n in names if not n.startswith("__") and hasattr(error, n)}


def _rebuild(kind: type, builtin: Any, arguments: list[Any], attributes: dict[str, Any]) -> Any:
    error = builtin.__new__(kind, *arguments)
    builtin.__init__(error, *arguments)
    for name, value in attributes.items():
        builtin.__setattr__(error, name, value)  # also for a frozen dataclass
    return error


def _restore_notes(error: BaseException, notes: list[str] | None) -> BaseException:
    if notes:
        vars(error)["__notes__"] = notes
    return error


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process: its traceback there, as text."""


def load_error(data: bytes, text: str, worker: int) -> BaseException:
    error: BaseException
    try:
        build, arguments = pickle.loads(data)
        error = build(*arguments)
    except Exception:
        error = DataLoaderError(
            f"worker {worker} raised an exception that cannot be pickled:\n{text}"
        )
    else:
        BaseException.__setattr__(
            error, "__cause__", WorkerTraceback(f"in worker {worker}\n{text.rstrip()}")
        )
    return error
