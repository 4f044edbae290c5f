"""The images of one row group, left where they lie in their pages.

pyarrow copies each value out of its page, and out of a dictionary once more, so a row group would
take three times its size, and far more if one image stands in many rows. The encodings that writers
use for images are simple enough to read in place. Anything else here is a ValueError, and is left
to pyarrow, which also says what is wrong with a damaged page.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.cancellation import check_cancelled
from dataloader.storage.parquet.chunk import Chunk
from dataloader.storage.parquet.thrift import Struct, read_struct, read_varint
from dataloader.storage.parquet.unpacking import CODECS, unpack

# These are the numbers of parquet.thrift, for a page's header and for those within it.
_KIND = 1
_SIZE = 2
_STORED = 3
_CHECKSUM = 4
_DATA = 0
_DICTIONARY = 2
_DATA_2 = 3
_OWN_HEADER = {_DATA: 5, _DICTIONARY: 7, _DATA_2: 8}
_COUNT = 1
_ENCODING = 2
_LEVEL_ENCODING = 3
_ENCODING_2 = 4
_LEVEL_BYTES_2 = 5
_IS_COMPRESSED_2 = 7
_PLAIN = 0
_RUNS = 3
_NUMBERED = (2, 8)

_HEADER_BYTES = (256, 1 << 14, 1 << 24)  # A header may hold the smallest and the largest value.
_LENGTH = struct.Struct("<I")

Places = NDArray[np.int64]  # Each value has a row of its page, its start and its length.


class Blobs:
    """One column of bytes. `levels` is how many of its enclosing fields may be null."""

    def __init__(self, pyarrow: Any, chunk: Chunk, about: Any, levels: int) -> None:
        self._pages: list[memoryview] = []
        self._places: Places = np.full((about.num_values, 3), -1)
        pages = _Pages(pyarrow, chunk, about)
        dictionary: Places = np.zeros((0, 3), np.int64)
        row = 0
        while row < len(self._places):
            check_cancelled()
            kind, own, level_data, page = pages.read(levels)
            if kind == _DICTIONARY:
                dictionary = self._plain(page, own[_COUNT])
                continue
            if not 0 <= own[_COUNT] <= len(self._places) - row:
                raise ValueError("a page has too many rows")
            depths = _read_runs(level_data, levels.bit_length(), own[_COUNT])
            rows = row + np.flatnonzero(depths == levels)
            encoding = own[_ENCODING if kind == _DATA else _ENCODING_2]
            if encoding == _PLAIN:
                self._places[rows] = self._plain(page, len(rows))
            elif encoding not in _NUMBERED:
                raise ValueError("a page has another encoding")
            elif len(rows):
                self._places[rows] = dictionary[_read_runs(page[1:], page[0], len(rows))]
            row += own[_COUNT]

    def __getitem__(self, row: int) -> memoryview | None:
        page, start, length = self._places[row].tolist()
        return None if page < 0 else self._pages[page][start : start + length]

    @property
    def size(self) -> int:
        """An image counts once for each row that it stands in."""
        return int(self._places[:, 2].clip(0).sum())

    @property
    def has_gaps(self) -> bool:
        return bool((self._places[:, 0] < 0).any())

    def _plain(self, page: memoryview, count: int) -> Places:
        ends = [0]
        at = 0
        for _ in range(count):
            at += _LENGTH.size + _LENGTH.unpack_from(page, at)[0]
            ends.append(at)
        if at > len(page):
            raise ValueError("a value reaches beyond its page")
        bounds = np.array(ends, np.int64)
        starts = bounds[:-1] + _LENGTH.size
        self._pages.append(page)
        return np.column_stack(
            [np.full(len(starts), len(self._pages) - 1), starts, bounds[1:] - starts]
        )


class _Pages:
    def __init__(self, pyarrow: Any, chunk: Chunk, about: Any) -> None:
        self._pyarrow = pyarrow
        self._chunk = chunk
        self._codec = CODECS[about.compression]
        self._at = 0
        self._left: int = about.total_uncompressed_size  # The limit was checked against this.

    def read(self, levels: int) -> tuple[int, Struct, memoryview, memoryview]:
        """Return the next page's kind, its own header, its levels and its values."""
        header = self._read_header()
        kind = header[_KIND]
        size = header[_SIZE]
        stored = header[_STORED]
        at = self._at
        own = header[_OWN_HEADER[kind]]
        codec = self._codec
        level_data = memoryview(b"")
        self._at = at + stored
        self._left = self._left - size
        if min(size, stored, self._left) < 0:
            raise ValueError("a page is larger than its column")
        if _CHECKSUM in header and self._chunk.checksum(at, stored) != header[_CHECKSUM] % 2**32:
            raise ValueError("a page has the wrong checksum")
        if kind == _DATA_2:  # Its levels are never compressed.
            length = own[_LEVEL_BYTES_2]
            level_data = self._chunk.take(at, length)
            at = at + length
            stored = stored - length
            size = size - length
            codec = codec if own.get(_IS_COMPRESSED_2, True) else None
        page = unpack(self._pyarrow, codec, self._chunk, at, stored, size)
        if kind == _DATA and levels:
            if own[_LEVEL_ENCODING] != _RUNS:
                raise ValueError("a page's levels have another encoding")
            end = _LENGTH.size + _LENGTH.unpack_from(page)[0]
            level_data = page[_LENGTH.size : end]
            page = page[end:]
        return kind, own, level_data, page

    def _read_header(self) -> Struct:
        for size in _HEADER_BYTES:
            data = self._chunk.take(self._at, min(size, self._chunk.size - self._at))
            try:
                header, length = read_struct(data)
            except IndexError:
                continue
            self._at += length
            return header
        raise ValueError("a page's header has no end")


def _read_runs(data: memoryview, width: int, count: int) -> NDArray[np.int64]:
    """Read numbers of `width` bits. A run repeats one of them, or has groups of eight."""
    numbers = np.zeros(count, np.int64)
    at = filled = 0
    while width and filled < count:
        head, at = read_varint(data, at)
        length = head >> 1
        if head & 1:
            size = length * width
            length = min(8 * length, count - filled)
            bits = np.unpackbits(np.frombuffer(data[at : at + size], np.uint8), bitorder="little")
            digits = bits[: length * width].reshape(length, width)
            numbers[filled : filled + length] = digits @ (1 << np.arange(width))
        else:
            size = -(-width // 8)
            numbers[filled : filled + length] = int.from_bytes(data[at : at + size], "little")
        at = at + size
        filled = filled + length
        if at > len(data) and not head & 1:
            raise ValueError("a run reaches beyond its page")
    return numbers
