"""A file behind a URL, to scan. Unlike fsspec's own, it has our retries, and can be cancelled."""

import io
import os
from collections.abc import Callable

from dataloader.storage.remote.downloads import Download
from dataloader.storage.spans import Span, StoredFile, checked

_BLOCK_BYTES = 2 << 20
_BLOCKS_AHEAD = 3


class RemoteFile(io.RawIOBase):
    def __init__(
        self, download: Callable[[Span], Download], file: StoredFile, sequential: bool
    ) -> None:
        self._download = download
        self._file = file
        self._sequential = sequential
        self._at = 0
        self._blocks: dict[Span, Download] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._file.size)[whence]
        if at < 0:
            raise OSError("cannot seek before the start of the file")
        self._at = at
        return at

    def read(self, size: int | None = -1) -> bytes:
        end = self._file.size if size is None or size < 0 else min(self._at + size, self._file.size)
        parts = []
        while self._at < end:
            span = self._block() if self._sequential else (self._file, self._at, end - self._at)
            data = checked((self._blocks.get(span) or self._download(span)).get(span))
            parts.append(data[self._at - span[1] : end - span[1]])
            self._at += len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        self._blocks = {}
        super().close()

    def _block(self) -> Span:
        """Return the block that holds the position, with those after it on their way."""
        first = self._at - self._at % _BLOCK_BYTES
        size = self._file.size
        if not self._blocks or next(iter(self._blocks))[1] != first:
            starts = range(first, size, _BLOCK_BYTES)[: _BLOCKS_AHEAD + 1]
            spans = [(self._file, start, min(_BLOCK_BYTES, size - start)) for start in starts]
            self._blocks = {s: self._blocks.get(s) or self._download(s) for s in spans}
        return next(iter(self._blocks))
