"""A list of rows that all workers read from one copy.

Reading a Python object writes to its reference count, so a forked worker slowly copies a list of
them. Here the rows are pickled into a file in memory, followed by where each begins. A worker reads
one row at a time and maps nothing, so none of the file counts as its own memory.
"""

import io
import os
import pickle
import struct
import sys
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from contextlib import suppress
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import IO, Any, ClassVar, TypeVar

from dataloader.core.machine import memfd_create
from dataloader.core.rows import Rows
from dataloader.core.stored import Keys, Stored, stored_value
from dataloader.core.system import uses_linux
from dataloader.storage.descriptors import read_at

if sys.platform == "win32":
    import msvcrt

_T = TypeVar("_T")
_PROTOCOL = 5
_BOUNDS = struct.Struct("<2q")
_SMALL = 256 << 10  # Fewer bytes are not worth a descriptor, of which a process may have only 256.


class SharedList(Rows[_T], Stored):
    """A read-only list that costs a worker no memory, be it forked or spawned.

    Each lookup unpickles the row, so changing the result changes nothing in the list.

    Args:
        rows: Any iterable of picklable rows. With a generator, they are never all in memory.

    Example:
        >>> from dataloader import SharedList
        >>> rows = SharedList((f"{number}.jpg", number % 2) for number in range(1000))
        >>> len(rows), rows[-1]
        (1000, ('999.jpg', 1))
    """

    _stored_as: ClassVar[Keys] = {"_data": "data", "_count": "count", "_table": "table"}

    def __init__(self, rows: Iterable[_T]) -> None:
        # Iterating over a frame gives the names of its columns.
        is_other = isinstance(rows, str | bytes | Mapping | AbstractSet) or hasattr(rows, "iloc")
        is_other = is_other and getattr(rows, "ndim", None) != 1
        if is_other or not (isinstance(rows, Iterable) or hasattr(rows, "__getitem__")):
            raise TypeError(
                f"rows must be a list or another iterable of rows, not a {type(rows).__name__}"
            )
        with _new_file() as file:
            bounds = _write_rows(rows, file)
            self._count = len(bounds) - 1
            self._table = bounds[-1]
            if sys.byteorder == "big":
                bounds.byteswap()
            file.write(bounds)
            self._data = _for_sharing(file)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<SharedList of {self._count:,} rows>"

    def _row(self, row: int) -> _T:
        at = self._table + 8 * row
        start, end = _BOUNDS.unpack(self._data[at : at + _BOUNDS.size])
        found: _T = pickle.loads(self._data[start:end])
        return found


class SharedFile:
    """An open file without a name, which is sliced as bytes are."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    def __getitem__(self, span: slice) -> bytes:
        size = span.stop - span.start
        found = read_at(self._descriptor, min(size, 1 << 30), span.start)
        # One read gives at most 2 GB.
        return found + self[span.start + len(found) : span.stop] if 0 < len(found) < size else found

    def __deepcopy__(self, memo: Any) -> "SharedFile":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is not None:
            return _inherit, (_for_child(self._descriptor),)
        return stored_value("shared bytes", self[0 : os.fstat(self._descriptor).st_size])


def shared_bytes(data: bytes) -> SharedFile | bytes:
    with _new_file() as file:
        file.write(data)
        return _for_sharing(file)


def _for_child(descriptor: int) -> Any:
    if sys.platform == "win32":
        return get_spawning_popen().duplicate_for_child(msvcrt.get_osfhandle(descriptor))
    return reduction.DupFd(descriptor)


def _inherit(passed: Any) -> SharedFile:
    if sys.platform == "win32":
        return SharedFile(msvcrt.open_osfhandle(passed, os.O_NOINHERIT))
    descriptor = passed.detach()
    os.set_inheritable(descriptor, False)
    return SharedFile(descriptor)


class _RowPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch would pickle the whole of a tensor with each of its rows."""
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return NotImplemented
        if value.untyped_storage().nbytes() <= value.numel() * value.element_size():
            return NotImplemented
        return value.detach().clone().__reduce_ex__(_PROTOCOL)


def _write_rows(rows: Iterable[Any], file: IO[bytes]) -> "array[int]":
    bounds = array("q", [0])
    buffer = io.BytesIO()
    for row in rows:
        try:
            _RowPickler(buffer, _PROTOCOL).dump(row)
        except Exception as error:
            raise TypeError(f"rows[{len(bounds) - 1}] cannot be pickled: {error}") from error
        bounds.append(bounds[-1] + file.write(buffer.getvalue()))
        buffer.seek(0)
        buffer.truncate()
    return bounds


def _new_file() -> IO[bytes]:
    if uses_linux():
        with suppress(OSError):  # A sandbox may forbid memfds.
            return open(memfd_create("dataloader-rows"), "w+b")
    return tempfile.TemporaryFile()


def _for_sharing(file: IO[bytes]) -> SharedFile | bytes:
    size = file.tell()
    file.seek(0)
    if size < _SMALL:
        return file.read()
    file.flush()
    return SharedFile(os.dup(file.fileno()))
