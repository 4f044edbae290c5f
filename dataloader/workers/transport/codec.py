"""Pickling a worker's batches and exceptions for its parent."""

import io
import pickle
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.errors import DataLoaderError
from dataloader.core.spec import Reducers
from dataloader.workers import mps

# This maps each class that has reached the worker by value to the id of the parent's original.
Origins = Mapping[type, int]


class PickledError(NamedTuple):
    data: bytes  # It is empty if the exception cannot be pickled.
    traceback: str


class Encoder:
    """Pickles so that a class with no importable name maps to the other side's own."""

    def __init__(self, reducers: Reducers, origins: Origins | None) -> None:
        self._reducers = reducers
        self._origins = origins  # After a fork there are none, as both sides have the same ids.

    def batch(self, value: Any, lend: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
        file = io.BytesIO()
        pickler = _Pickler(file, 5, buffer_callback=lend)
        pickler.reducer_override = self._reduce  # type: ignore[method-assign]
        pickler.dump(value)
        return file.getvalue()

    def error(self, error: BaseException) -> PickledError:
        """Pickle an exception. Any part of it that cannot travel goes as its `repr`."""
        text = "".join(traceback.format_exception(error))
        try:
            return PickledError(self.batch(self._portable(error)), text)
        except Exception:
            return PickledError(b"", text)

    def _portable(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return self._portable_error(value)
        if type(value) in (list, tuple) and any(isinstance(v, BaseException) for v in value):
            return type(value)(map(self._portable, value))  # An ExceptionGroup holds these.
        return value if self._travels(value) else repr(value)

    def _portable_error(self, error: BaseException) -> "Call":
        kind: Any = type(error)
        builtin: Any = next(base for base in kind.__mro__ if _is_builtin_exception(base))
        if kind.__reduce__ is not builtin.__reduce__ and self._travels(error):
            return Call(_restore_notes, error, vars(error).get("__notes__"))
        # Pickle would call the class's constructor, with arguments that it may not take.
        _, arguments, *state = builtin.__reduce__(error)
        attributes = {**(state[0] if state else {}), **_slots(error)}
        attributes = {name: self._portable(value) for name, value in attributes.items()}
        return Call(_rebuild, kind, builtin, list(map(self._portable, arguments)), attributes)

    def _travels(self, value: Any) -> bool:
        try:
            data = self.batch(value)
            if self._origins is None or _class_at.__name__.encode() not in data:
                pickle.loads(data)  # Here, the parent's ids mean something only after a fork.
        except Exception:
            return False
        return True

    def _reduce(self, value: Any) -> Any:
        mps.refuse_to_send(value)
        reducer = self._reducers.get(type(value))
        if reducer is not None:
            return reducer(value)
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.copy(order="K").__reduce_ex__(5)  # Otherwise it would arrive read-only.
        if isinstance(value, type):
            if self._origins is not None:
                address = self._origins.get(value)
            else:
                named = _look_up(value.__module__, value.__qualname__) is value
                address = None if named else id(value)
            if address is not None:
                return _class_at, (address, value.__name__)
        return NotImplemented


class _Pickler(pickle.Pickler):
    """Unlike its base, it takes attributes."""


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # An import would wait for ever if the loop runs while that module is being imported.
        found = _look_up(module, name)
        return super().find_class(module, name) if found is None else found


def load(data: bytes, buffers: Iterable[Any] = ()) -> Any:
    return _Unpickler(io.BytesIO(data), buffers=buffers).load()


def _look_up(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = None if found is None else getattr(found, part, None)
    return found


_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()


def _class_at(address: int, name: str) -> type:
    kind = _classes.get(address)
    seen = set()
    todo = [object]
    while kind is None and todo:
        candidate = todo.pop()
        if id(candidate) == address:
            kind = _classes[address] = candidate
        elif id(candidate) not in seen:
            seen.add(id(candidate))
            todo += type.__subclasses__(candidate)
    if kind is None or kind.__name__ != name:
        raise pickle.UnpicklingError(f"the class {name} exists in only one of the two processes")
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
        builtin.__setattr__(error, name, value)  # This works for a frozen dataclass too.
    return error


def _restore_notes(error: BaseException, notes: list[str] | None) -> BaseException:
    if notes:
        vars(error)["__notes__"] = notes
    return error


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process: its traceback there, as text."""


def load_error(pickled: PickledError, worker: int) -> BaseException:
    data, text = pickled
    error: BaseException
    try:
        error = load(data)
    except Exception:
        error = DataLoaderError(
            f"worker {worker} raised an exception that cannot be pickled:\n{text}"
        )
    else:
        BaseException.__setattr__(
            error, "__cause__", WorkerTraceback(f"in worker {worker}\n{text.rstrip()}")
        )
    return error
