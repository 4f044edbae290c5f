"""A cache file: a table of chains, and records of bytes that are only ever appended.

Workers and jobs share the file, and any of them may be killed while it writes. So a record is whole
before a chain points to it, and readers take no lock and check all that they read. A record is a
grid, and each of its rows has a checksum, so that a reader can take only the rows that it needs.
"""

import errno
import math
import os
import struct
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError
from dataloader.core.extension import native
from dataloader.core.sizes import Size
from dataloader.storage.descriptors import open_descriptor, read_at, used_bytes, write_at
from dataloader.storage.locks import locked

VERSION = 1
_MAGIC = b"dataloader cache"
# This is the magic, the version and the number of chains. A checksum follows.
_FILE_HEADER = struct.Struct("<16sII4x")
_TABLE_START = 32
_OUTGROWN = 8  # With more rows than this for each chain, it is better to start again.
# This is the key, the previous record, width, height, depth, and the flag.
_RECORD_HEADER = struct.Struct("<16sQIIB?xx")
_LINK = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")

_FLAT_ROW = 4092  # With its checksum, a row of this many bytes fills a page.
_BUDGET_LASTS = 16 << 20  # A default budget follows what is free, and is asked for this often.

_PRIVATE = 0o600  # The records may hold files that other users cannot read.

LOCK_PATIENCE = 2.0  # A writer waits this many seconds for its turn.


class Grid(NamedTuple):
    """The content of a record."""

    # This is any contiguous memory. With one byte for a cell, it may end in the last row.
    data: Any
    size: Size  # It has this many columns and rows.
    depth: int = 1  # Each cell has 1 or 3 bytes. In `data`, a fourth follows three, and is dropped.
    strip_width: int | None = None  # With this, the record has strips of it, one below another.

    @classmethod
    def of_bytes(cls, data: Any, count: int) -> "Grid":
        """Lay out bytes that are only ever read whole, for `Record.read_into`."""
        return cls(data, flat_size(count))

    @property
    def stored_size(self) -> Size:
        return size_in_strips(self.size, self.strip_width or self.size[0])


class Record(NamedTuple):
    """A record that has been found. It can be read until its store is closed."""

    rows: Any  # The C code reads and checks the rows through this capsule.
    size: Size
    mode: str  # This is "L" for cells of one byte, and "RGB" for those of three.

    def read(self) -> bytes | None:
        """Return the cells, or None if a row is damaged."""
        data: bytes | None = native.read_record(self.rows)
        return data

    def read_into(self, memory: Any) -> bool:
        """Return False if a row is damaged, or the record has another number of bytes."""
        is_sound: bool = native.read_record_into(self.rows, memory)
        return is_sound

    def as_image(self, size: Size) -> "Record | None":
        """Put the strips side by side again. Return None if they make an image of another size."""
        joined: Record | None = native.join_strips(Record, self.rows, size)
        return joined


def flat_size(count: int) -> Size:
    return min(count, _FLAT_ROW), math.ceil(count / _FLAT_ROW)


def size_in_strips(size: Size, strip_width: int) -> Size:
    width, height = size
    return strip_width, math.ceil(width / strip_width) * height


def record_size(size: Size, depth: int) -> int:
    columns, rows = size
    return _RECORD_HEADER.size + _CHECKSUM.size + (columns * depth + _CHECKSUM.size) * rows


def _sealed(header: bytes) -> bytes:
    return header + _CHECKSUM.pack(native.checksum(header))


class Store:
    """An open cache file, for one thread. A new file gets about one chain for each of `rows`."""

    def __init__(
        self, path: str, rows: int, budget: Callable[[], int], create: bool = True
    ) -> None:
        self._path = path
        self._budget = budget
        self._new_chains = min(max(rows, 64), 1 << 26)
        self.writable = True
        try:
            self._fd = open_descriptor(path, os.O_RDWR | (os.O_CREAT if create else 0), _PRIVATE)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS) or not os.path.exists(path):
                raise
            self._fd = open_descriptor(path, os.O_RDONLY)
            self.writable = False
        try:
            self._make_private()
            self._chains = self._read_header()
        except BaseException:
            self.close()
            raise
        self._end = self._limit = 0  # Other writers may have moved these since they were read.
        self._limit_expires = 0  # The budget is asked for again once the file is this long.

    def close(self) -> None:
        os.close(self._fd)

    def close_when_dropped(self) -> None:
        """Call this in place of `close`."""
        weakref.finalize(self, os.close, self._fd).atexit = False

    def is_current(self) -> bool:
        """Whether its path still leads to this file."""
        with suppress(OSError):
            return os.path.samestat(os.stat(self._path), os.fstat(self._fd))
        return False

    def catch_up(self) -> None:
        """Learn what other writers have done since the file was opened."""
        self._chains = self._read_header()
        self._end = 0

    def find(self, keys: list[bytes]) -> list[tuple[Record | None, bool]]:
        """Find each key's record, and the flag that it was added with."""
        if not self._chains:
            return [(None, False)] * len(keys)
        found: list[Any] = native.find_records(Record, self._fd, self._chains, b"".join(keys))
        return found

    def has_room(self, size: int) -> bool:
        self._end = self._end or self._find_end()
        if self._end >= self._limit_expires:
            self._limit = self._budget()
            self._limit_expires = self._end + _BUDGET_LASTS
        return self.writable and self._end + size <= self._limit

    def is_filled_to(self, share: float) -> bool:
        return not self.has_room(0) or self._end > share * self._limit

    def used_bytes(self) -> int:
        """The parts of the table that no chain uses take no space."""
        return used_bytes(self._fd)

    def add(self, key: bytes, grid: Grid, flag: bool = False, replace: bool = False) -> None:
        """Append a record, unless there is no room or another worker was first."""
        size = grid.stored_size
        rows = native.record_rows(key, grid.data, grid.size, 1 if grid.depth == 1 else 4, size[0])
        with locked(self._fd, LOCK_PATIENCE):
            self._chains = self._read_header()
            if 0 < self._chains * _OUTGROWN < self._new_chains:
                os.ftruncate(self._fd, 0)
                self._chains = 0
            self._end = end = self._find_end()
            if not self.has_room(record_size(size, grid.depth)):
                return
            if not self._chains:
                self._write(_sealed(_FILE_HEADER.pack(_MAGIC, VERSION, self._new_chains)), 0)
                self._chains = self._new_chains
            elif not replace and self.find([key])[0][0]:
                return
            link = _TABLE_START + _LINK.unpack_from(key)[0] % self._chains * _LINK.size
            previous = int.from_bytes(read_at(self._fd, _LINK.size, link), "little")
            head = _RECORD_HEADER.pack(key, previous, *size, grid.depth, flag)
            head = _sealed(head)
            try:
                self._write(head, end)
                self._write(rows, end + len(head))
                self._write(_LINK.pack(end), link)
            except OSError:
                # The disk is probably full, so the torn record is removed.
                os.ftruncate(self._fd, end)
                raise
            self._end += len(head) + len(rows)

    def _make_private(self) -> None:
        mode = os.fstat(self._fd).st_mode
        if sys.platform != "win32" and mode & 0o077:
            with suppress(OSError):  # It may be another user's, or its file system has no modes.
                os.fchmod(self._fd, mode & _PRIVATE)

    def _find_end(self) -> int:
        table_end = _TABLE_START + (self._chains or self._new_chains) * _LINK.size
        return max(os.fstat(self._fd).st_size, table_end)

    def _read_header(self) -> int:
        """Return the number of chains, or 0 if the header is missing or damaged."""
        data = read_at(self._fd, _TABLE_START, 0)
        if not data.startswith(_MAGIC) or data != _sealed(data[: _FILE_HEADER.size]):
            return 0
        _, version, chains = _FILE_HEADER.unpack_from(data)
        if version > VERSION:
            raise DataLoaderError(
                f"the cache {self._path} has format version {version}, and this release reads "
                f"up to {VERSION}: upgrade dataloader, or delete the file"
            )
        return int(chains)

    def _write(self, data: bytes, at: int) -> None:
        view = memoryview(data)
        while view:
            written = write_at(self._fd, view, at)
            view = view[written:]
            at = at + written
