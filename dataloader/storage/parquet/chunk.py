"""The bytes of one column of one row group, of which only a window is in memory."""

import io
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from dataloader.storage.spans import Content

Fetch = Callable[[int, int], Content]  # It takes a start and a size, and raises any OSError.


def new_buffer(size: int) -> memoryview:
    """Unlike a bytearray's, its memory is taken only as it is filled."""
    return np.empty(size, np.uint8).data


class Chunk:
    def __init__(self, fetch: Fetch, start: int, size: int, window: int) -> None:
        self._fetch = fetch
        self._start = start
        self.size = size
        self._step = window
        self._window = memoryview(b"")
        self._window_at = -1

    def take(self, at: int, size: int) -> memoryview:
        """A part that lies in one window is not copied."""
        if not 0 <= at <= at + size <= self.size:
            raise ValueError("a page reaches beyond its column")
        if not size:
            return memoryview(b"")
        part = self._from(at)
        if len(part) >= size:
            return part[:size]
        whole = new_buffer(size)
        filled = 0
        while filled < size:
            part = self._from(at + filled)[: size - filled]
            whole[filled : filled + len(part)] = part
            filled += len(part)
        return whole

    def checksum(self, at: int, size: int) -> int:
        found = 0
        for start in range(at, at + size, self._step):
            found = zlib.crc32(self.take(start, min(self._step, at + size - start)), found)
        return found

    def _from(self, at: int) -> memoryview:
        first = at - at % self._step
        if first != self._window_at:
            size = min(self._step, self.size - first)
            self._window = memoryview(self._fetch(self._start + first, size))
            self._window_at = first
        return self._window[at - first :]


class Ranges(io.RawIOBase):
    """A file for pyarrow, whose ranges come from a function."""

    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._at = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> Any:
        size = max(min(size, self._size - self._at), 0)
        self._at += size
        return self._fetch(self._at - size, size) if size else b""
