"""A cache file: a table of chains, and records that are only ever appended.

A record is whole before a chain points to it, and readers take no lock. They check every
header and row, so not even a power cut can produce a wrong pixel.
"""

import errno
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.sampling.context import check_cancelled
from dataloader.vision.decode import Pixels
from dataloader.vision.kernel import native
from dataloader.vision.ops import Size

VERSION = 1
_MAGIC = b"dataloader cache"
# This is the magic, the version and the number of chains. A checksum follows.
_FILE_HEADER = struct.Struct("<16sII4x")
_TABLE_START = 32
_OUTGROWN = 8  # With more rows than this for each chain, it is better to start again.
# This is the key, the previous record, width, height, depth, and whether the image is prepared.
_RECORD_HEADER = struct.Struct("<16sQIIB?xx")
_LINK = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")

_PRIVATE = 0o600  # The pixels may be those of files that other users cannot read.

LOCK_PATIENCE = 2.0  # A writer waits this many seconds for its turn.


@contextmanager
def locked(fd: int, patience: float) -> Iterator[None]:
    """Lock the file or raise TimeoutError, since the holder may be a stopped job."""
    import fcntl

    deadline, pause = time.monotonic() + patience, 0.0001
    while True:  # This polls, because flock has no timeout.
        with suppress(BlockingIOError):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if time.monotonic() > deadline:
            raise TimeoutError("another job holds its lock")
        check_cancelled()
        time.sleep(pause)
        pause = min(2 * pause, 0.002)
    try:
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied it.


def record_size(size: Size, mode: str) -> int:
    row = size[0] * (1 if mode == "L" else 3) + _CHECKSUM.size
    return _RECORD_HEADER.size + _CHECKSUM.size + row * size[1]


def _sealed(header: bytes) -> bytes:
    return header + _CHECKSUM.pack(native.checksum(header))


class Store:
    """An open cache file, for one thread. A new file gets about one chain for each of `rows`."""

    def __init__(self, path: str, rows: int, budget: Callable[[], int]) -> None:
        self._path, self._budget = path, budget
        self._new_chains = min(max(rows, 64), 1 << 26)
        self.writable = True
        try:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT, _PRIVATE)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS) or not os.path.exists(path):
                raise
            self._fd, self.writable = os.open(path, os.O_RDONLY), False
        try:
            self._make_private()
            self._chains = self._read_header()
        except BaseException:
            self.close()
            raise
        self._end = self._limit = 0  # Other writers may have moved these since they were read.

    def close(self) -> None:
        os.close(self._fd)

    def find(self, keys: list[bytes]) -> list[tuple[Pixels | None, bool]]:
        """Find each key's pixels, readable until `close`, and whether they are prepared."""
        if not self._chains:
            return [(None, False)] * len(keys)
        found: list[Any] = native.find_records(Pixels, self._fd, self._chains, b"".join(keys))
        return found

    def has_room(self, size: int) -> bool:
        self._end = self._end or self._find_end()
        self._limit = self._limit or self._budget()
        return self.writable and self._end + size <= self._limit

    def add(self, key: bytes, pixels: Pixels, prepared: bool, replace: bool) -> None:
        """Append a record, unless there is no room or another worker was first."""
        grey = pixels.mode == "L"
        rows = native.record_rows(key, pixels.data, pixels.size, 1 if grey else 4)
        with locked(self._fd, LOCK_PATIENCE):
            self._chains = self._read_header()
            if 0 < self._chains * _OUTGROWN < self._new_chains:
                os.ftruncate(self._fd, 0)
                self._chains = 0
            self._end = end = self._find_end()
            if not self.has_room(record_size(pixels.size, pixels.mode)):
                return
            if not self._chains:
                self._write(_sealed(_FILE_HEADER.pack(_MAGIC, VERSION, self._new_chains)), 0)
                self._chains = self._new_chains
            elif not replace and self.find([key])[0][0]:
                return
            link = _TABLE_START + _LINK.unpack_from(key)[0] % self._chains * _LINK.size
            previous = int.from_bytes(os.pread(self._fd, _LINK.size, link), "little")
            head = _RECORD_HEADER.pack(key, previous, *pixels.size, 1 if grey else 3, prepared)
            head = _sealed(head)
            try:
                self._write(head + rows, end)
                self._write(_LINK.pack(end), link)
            except OSError:
                os.ftruncate(
                    self._fd, end
                )  # The disk is probably full, so the torn record is removed.
                raise
            self._end += len(head) + len(rows)

    def _make_private(self) -> None:
        mode = os.fstat(self._fd).st_mode
        if mode & 0o077:
            with suppress(OSError):  # It may be another user's, or its file system has no modes.
                os.fchmod(self._fd, mode & _PRIVATE)

    def _find_end(self) -> int:
        table_end = _TABLE_START + (self._chains or self._new_chains) * _LINK.size
        return max(os.fstat(self._fd).st_size, table_end)

    def _read_header(self) -> int:
        """Return the number of chains, or 0 if the header is missing or damaged."""
        data = os.pread(self._fd, _TABLE_START, 0)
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
            written = os.pwrite(self._fd, view, at)
            view, at = view[written:], at + written
