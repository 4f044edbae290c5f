"""The footer of a Parquet file, which says where its row groups lie. pyarrow parses it."""

import json
import zlib
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from dataloader.core.imports import require
from dataloader.storage.sidecar import Offsets, narrowed
from dataloader.storage.spans import Content

_TRAILER = 8  # The footer's length and the magic end the file.


def import_pyarrow() -> Any:
    pyarrow = require("pyarrow", "parquet", "A Parquet file")
    import_module("pyarrow.parquet")
    return pyarrow


class Footer:
    """A *leaf* is what the file stores as one column: a struct has one for each of its fields."""

    def __init__(self, data: Content) -> None:
        pyarrow = import_pyarrow()
        self.metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(data))
        self.schema = self.metadata.schema.to_arrow_schema()
        self.owners: list[int] = []  # This has each leaf's column.
        self.leaves: dict[str, range] = {}
        for number, field in enumerate(self.schema):
            first = len(self.owners)
            self.owners += [number] * _count_leaves(field.type)
            self.leaves[field.name] = range(first, len(self.owners))

    def leaf(self, column: str, field: str) -> int | None:
        wanted = f"{column}.{field}"
        stored = self.metadata.schema
        return next((at for at in self.leaves[column] if stored.column(at).path == wanted), None)


def scan(file: BinaryIO, size: int) -> Offsets:
    """The arrays have an entry for each column of each row group."""
    pyarrow = import_pyarrow()
    file.seek(max(size - _TRAILER, 0))
    trailer = file.read(_TRAILER)
    length = int.from_bytes(trailer[:4], "little") + _TRAILER
    if trailer[4:] != b"PAR1" or length > size:
        raise ValueError("is damaged or cut short: it has no Parquet footer")
    file.seek(size - length)
    footer = file.read(length)
    try:
        parsed = Footer(footer)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"is damaged: {error}") from None
    metadata = parsed.metadata
    schema = parsed.schema
    names = schema.names
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    starts = np.full((len(groups), len(names)), size)
    ends = np.zeros_like(starts)
    unpacked = np.zeros_like(starts)
    for number, group in enumerate(groups):
        for leaf, column in enumerate(parsed.owners):
            chunk = group.column(leaf)
            at = (number, column)
            start = start_of(chunk, size)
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


def start_of(chunk: Any, size: int) -> int:
    return int(min(chunk.dictionary_page_offset or size, chunk.data_page_offset or size))


def _count_leaves(of: Any) -> int:
    count = 0
    waiting = [of]
    while waiting:
        each = waiting.pop()
        each = getattr(each, "storage_type", each)
        waiting += (each.field(at).type for at in range(each.num_fields))
        count += not each.num_fields
    return count


def _kind(pyarrow: Any, of: Any) -> str:
    """Hugging Face stores an image as a struct of its bytes and its path."""
    if pyarrow.types.is_struct(of) and of.get_field_index("bytes") >= 0:
        return "image" if _kind(pyarrow, of.field("bytes").type) == "bytes" else "value"
    if "binary" in str(of).partition("<")[0]:
        return "bytes"
    return "json" if getattr(of, "extension_name", "") == "arrow.json" else "value"


def _class_names(schema: Any) -> dict[str, list[str]]:
    with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        described = {name: each for name, each in features.items() if isinstance(each, dict)}
        labels = (name for name, each in described.items() if each.get("_type") == "ClassLabel")
        return {name: list(map(str, features[name]["names"])) for name in labels}
    return {}
