"""Pickling patches. An object that the worker has a copy of goes as the path to that copy."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from dataloader.core.by_value import with_cloudpickle
from dataloader.core.credentials import Secret
from dataloader.storage.shared_list import SharedFile
from dataloader.workers.changes import arrays
from dataloader.workers.changes.patches import Change, Fields, NeedsNewWorkers, Patch, Unsent
from dataloader.workers.changes.places import SCRIPT, Link, Path

Script = Mapping[int, tuple[str, Any]]  # This has the name of each object, by its id.

_MOST_BYTES = 512 << 20  # New workers get more than this sooner.


def dump(patches: list[Patch], paths: Mapping[int, Path], script: Script) -> bytes:
    """One pickle holds them all, so that an object with two names stays one."""
    paths = {**{k: (Link(SCRIPT, name),) for k, (name, _) in script.items()}, **paths}
    try:
        return _dump(patches, paths)
    except NeedsNewWorkers:
        raise
    except Exception:
        return _dump([_without_unsendable(patch, paths) for patch in patches], paths)


def load(data: bytes, follow: Callable[[Path], Any]) -> list[Patch]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path: bytes) -> Any:
            return follow(pickle.loads(path))

    patches: list[Patch] = Unpickler(io.BytesIO(data)).load()
    return patches


def _without_unsendable(patch: Patch, paths: Mapping[int, Path]) -> Patch:
    def sendable(change: Change) -> Change:
        try:
            _dump(change.now, paths)
        except Exception:
            return change._replace(now=Unsent)
        return change

    if not isinstance(patch.edit, Fields):
        return patch
    return patch._replace(edit=patch.edit._replace(changes=list(map(sendable, patch.edit.changes))))


def _dump(value: Any, paths: Mapping[int, Path]) -> bytes:
    file = _BoundedFile()
    with_cloudpickle(_Pickler)(file, paths).dump(value)
    return file.getvalue()


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise NeedsNewWorkers
        return super().write(data)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, paths: Mapping[int, Path]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._paths = paths

    def persistent_id(self, value: Any) -> bytes | None:
        path = self._paths.get(id(value))
        # The empty tuple is one object wherever it stands, and so may any constant be.
        return None if path is None or type(value) is tuple else pickle.dumps(path)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Secret:
            return value.reduce_for_worker()
        if type(value) is SharedFile:  # New workers share it, and these would each get a copy.
            raise NeedsNewWorkers
        if isinstance(value, io.IOBase) or (arrays.is_array(value) and arrays.is_shared(value)):
            raise pickle.PicklingError("a copy of it would not do")
        reduced = super().reducer_override(value)
        is_by_value = reduced is not NotImplemented
        if isinstance(value, type) and is_by_value and value.__module__ != "builtins":
            raise pickle.PicklingError("a copy of a class would be another class")
        return reduced
