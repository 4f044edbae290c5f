"""Decompressing a page without holding all of its compressed bytes beside the result.

Images hardly shrink, and writers put up to 1,024 of them in one page. So a page may be all of its
row group, and its two forms together would be twice that. pyarrow does the decompressing.
"""

from typing import Any

from dataloader.storage.parquet.chunk import Chunk, Ranges, new_buffer
from dataloader.storage.parquet.thrift import read_varint

CODECS = {
    "UNCOMPRESSED": None,
    "SNAPPY": "snappy",
    "ZSTD": "zstd",
    "GZIP": "gzip",
    "BROTLI": "brotli",
    "LZ4": "lz4_raw",
}
LARGE_BYTES = 16 << 20  # With a smaller page, the memory is not worth the time.

_STREAMS = ("zstd", "gzip", "brotli")
_PIECE_BYTES = 1 << 20
_SNAPPY_BLOCK = 1 << 16  # Writers compress each run of this many bytes by itself.
_BYTES_PER_TAG = 32  # If the tags lie closer together, walking them takes too long.
_LONGEST_TAG = 5


def unpack(pyarrow: Any, codec: str | None, chunk: Chunk, at: int, stored: int, size: int) -> Any:
    """Return the `size` bytes that the `stored` bytes at `at` stand for."""
    if codec is None or not size:
        return chunk.take(at, stored if codec is None else 0)
    if stored > LARGE_BYTES and codec in _STREAMS:
        page = Ranges(lambda start, length: chunk.take(at + start, length), stored)
        stream = pyarrow.CompressedInputStream(pyarrow.PythonFile(page, "r"), codec)
        return _viewed(stream.read_buffer(size))
    if stored > LARGE_BYTES and codec == "snappy":
        unpacked = _snappy_in_pieces(pyarrow, chunk, at, at + stored, size)
        if unpacked is not None:
            return unpacked
    return _viewed(pyarrow.decompress(chunk.take(at, stored), size, codec))


def _viewed(buffer: Any) -> memoryview:
    return memoryview(buffer).cast("B")


def _snappy_in_pieces(pyarrow: Any, chunk: Chunk, at: int, end: int, size: int) -> Any:
    """Snappy has no streams, but whole blocks with their length in front are valid by themselves.

    Return None if the page cannot be cut so. A piece that refers to an earlier one is an error to
    the decompressor, so it cannot give wrong bytes.
    """
    at += read_varint(chunk.take(at, _LONGEST_TAG), 0)[1]
    whole = new_buffer(size)
    filled = 0
    data = b""
    while filled < size:
        length = min(_PIECE_BYTES, end - at)
        data += chunk.take(at, length)
        at += length
        stored, unpacked = (len(data), size - filled) if at == end else _whole_blocks(data)
        if not unpacked or filled + unpacked > size:
            return None
        try:
            piece = pyarrow.decompress(_varint(unpacked) + data[:stored], unpacked, "snappy")
        except (pyarrow.ArrowException, OSError):
            return None
        whole[filled : filled + unpacked] = _viewed(piece)
        filled = filled + unpacked
        data = data[stored:]
    return whole


def _whole_blocks(data: bytes) -> tuple[int, int]:
    """Return the stored and the unpacked size of the whole blocks with which the data begin."""
    found = (0, 0)
    at = 0
    size = 0
    last = len(data) - _LONGEST_TAG
    for _ in range(len(data) // _BYTES_PER_TAG):
        if at > last:
            return found
        if not size % _SNAPPY_BLOCK:
            found = at, size
        tag = data[at]
        kind = tag & 3
        length = (tag >> 2) + 1
        if kind == 1:  # This and the next are copies of earlier bytes.
            at = at + 2
            length = (tag >> 2 & 7) + 4
        elif kind:
            at += 3 if kind == 2 else 5
        elif length <= 60:
            at += 1 + length
        else:  # The length of these literal bytes follows the tag.
            start = at + 1 + length - 60
            length = int.from_bytes(data[at + 1 : start], "little") + 1
            at = start + length
        size += length
    return 0, 0


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 128:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])
