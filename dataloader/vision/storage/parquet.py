"""Where the row groups of a Parquet file lie, and their values. pyarrow does the reading."""

import io
import json
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from dataloader._imports import require
from dataloader.vision.storage import Content, changed
from dataloader.vision.storage.sidecar import Offsets, narrowed

_TRAILER = 8  # The footer's length and the magic end the file.


def import_pyarrow() -> Any:
    pyarrow = require("pyarrow", "parquet", "A Parquet file")
    import_module("pyarrow.parquet")
    return pyarrow


def scan(file: BinaryIO, size: int) -> Offsets:
    """The arrays have an entry for each column of each row group."""
    pyarrow = import_pyarrow()
    file.seek(max(size - _TRAILER, 0))
    length = int.from_bytes((trailer := file.read(_TRAILER))[:4], "little") + _TRAILER
    if trailer[4:] != b"PAR1" or length > size:
        raise ValueError("is damaged or cut short: it has no Parquet footer")
    file.seek(size - length)
    footer = file.read(length)
    try:
        metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer))
        schema = metadata.schema.to_arrow_schema()
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"is damaged: {error}") from None
    names, groups = schema.names, list(map(metadata.row_group, range(metadata.num_row_groups)))
    leaves = (metadata.schema.column(leaf).path for leaf in range(metadata.num_columns))
    owners = [_column_of(path, names) for path in leaves]
    starts = np.full((len(groups), len(names)), size)
    ends, unpacked = np.zeros_like(starts), np.zeros_like(starts)
    for number, group in enumerate(groups):
        for leaf, column in enumerate(owners):
            chunk, at = group.column(leaf), (number, column)
            start = min(chunk.dictionary_page_offset or size, chunk.data_page_offset or size)
            starts[at] = min(starts[at], start)
            ends[at] = max(ends[at], min(start + chunk.total_compressed_size, size))
            unpacked[at] += chunk.total_uncompressed_size
    facts = {
        "columns": {field.name: _kind(pyarrow, field.type) for field in schema},
        "classes": _class_names(schema),
        "footer": [length, zlib.crc32(footer)],
    }
    arrays = {
        "rows": narrowed([group.num_rows for group in groups]),
        "starts": narrowed(starts.ravel()),
        "lengths": narrowed((ends - starts).clip(0).ravel()),
        "sizes": narrowed(unpacked.ravel()),
    }
    return Offsets("parquet", facts, arrays)


def _column_of(path: str, names: list[str]) -> int:
    return names.index(max((n for n in names if f"{path}.".startswith(f"{n}.")), key=len))


def _kind(pyarrow: Any, of: Any) -> str:
    """Hugging Face stores an image as a struct of its bytes and its path."""
    if pyarrow.types.is_struct(of) and of.get_field_index("bytes") >= 0:
        return "image" if _kind(pyarrow, of.field("bytes").type) == "bytes" else "value"
    if "binary" in str(of).partition("<")[0]:
        return "bytes"
    return "json" if getattr(of, "extension_name", "") == "arrow.json" else "value"


def _class_names(schema: Any) -> dict[str, list[str]]:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        named = {name: each for name, each in features.items() if "names" in each}
        return {name: list(map(str, each["names"])) for name, each in named.items()}
    return {}


def read_group(
    footer: Content,
    checksum: int,
    chunks: Sequence[tuple[int, Content]],
    size: int,
    group: int,
    columns: list[str],
) -> list[list[Any]]:
    """Return the values of each column. `chunks` are the parts of the file that hold them."""
    if zlib.crc32(footer) != checksum:
        raise changed()
    pyarrow = import_pyarrow()
    try:
        metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer))
        # Without pyarrow's threads, a process can still fork.
        file = pyarrow.parquet.ParquetFile(
            _Chunks(chunks, size),
            metadata=metadata,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        table = file.read_row_group(group, columns, use_threads=False)
        return [table.column(name).to_pylist() for name in columns]
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise OSError(f"its row group is damaged: {error}") from None


class _Chunks(io.RawIOBase):
    """A file of which only some parts are at hand."""

    def __init__(self, chunks: Sequence[tuple[int, Content]], size: int) -> None:
        self._chunks, self._size, self._at = chunks, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> Any:
        for start, data in self._chunks:
            if start <= self._at < start + len(data):
                found = memoryview(data)[self._at - start :][:size]
                self._at += size
                # For files of old writers, pyarrow reads a little beyond a column.
                return found if len(found) == size else bytes(found).ljust(size, b"\0")
        raise changed()
