"""The values of one row group."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.cancellation import check_cancelled
from dataloader.storage.parquet.chunk import Chunk, Fetch, Ranges
from dataloader.storage.parquet.footer import Footer, import_pyarrow, start_of
from dataloader.storage.parquet.pages import Blobs
from dataloader.storage.spans import Content

_ROWS_AT_ONCE = 16


class GroupFile(NamedTuple):
    """A file. A column of images is fetched in parts of `window` bytes."""

    footer: Footer
    fetch: Fetch
    size: int
    window: int


class Group(NamedTuple):
    images: Blobs | Sequence[Content | None]
    paths: Sequence[Any] | None  # Hugging Face may store only the path of an image.
    labels: list[Any]  # Each gives a value for a row, which no one else holds.


def read_group(source: GroupFile, group: int, image: str, labels: list[str], limit: int) -> Group:
    pyarrow = import_pyarrow()
    try:
        images = _read_images(source, group, image, limit)
        has_gaps = images.has_gaps if isinstance(images, Blobs) else None in images
        paths = None
        if has_gaps and (leaf := source.footer.leaf(image, "path")) is not None:
            paths = _read_columns(source, group, [leaf]).flatten().column(0)
        leaves = [leaf for name in labels for leaf in source.footer.leaves[name]]
        table = _read_columns(source, group, leaves) if leaves else {}
        columns = [_label_column(table[name]) for name in labels]
        return Group(images, None if paths is None else _label_column(paths), columns)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise OSError(f"its row group is damaged: {error}") from None


def over_the_limit(size: int, limit: int) -> str:
    return (
        f"a row group of {size:,} bytes, over the limit of {limit >> 30} GiB. Write it again with "
        "row_group_size=100"
    )


def _read_images(
    source: GroupFile, group: int, name: str, limit: int
) -> Blobs | list[Content | None]:
    footer = source.footer
    leaf = footer.leaf(name, "bytes")
    leaf = footer.leaves[name][0] if leaf is None else leaf
    row_group = footer.metadata.row_group(group)
    column = footer.metadata.schema.column(leaf)
    about = row_group.column(leaf)
    if about.physical_type != "BYTE_ARRAY" or about.num_values != row_group.num_rows:
        return _copy_images(source, group, leaf, limit)
    start = start_of(about, source.size)
    size = min(about.total_compressed_size, source.size - start)
    chunk = Chunk(source.fetch, start, size, source.window)
    try:
        images = Blobs(import_pyarrow(), chunk, about, column.max_definition_level)
    except (ValueError, LookupError, TypeError, OverflowError, struct.error):
        return _copy_images(source, group, leaf, limit)
    if images.size > limit:
        raise OSError(f"it lies in {over_the_limit(images.size, limit)}")
    return images


def _copy_images(source: GroupFile, group: int, leaf: int, limit: int) -> list[Content | None]:
    images: list[Content | None] = []
    size = 0
    reader = _open(source, ()).reader
    for batch in reader.iter_batches(_ROWS_AT_ONCE, [group], [leaf], use_threads=False):
        check_cancelled()
        values = batch.column(0).to_pylist()
        images += (each["bytes"] if isinstance(each, dict) else each for each in values)
        size = size + batch.nbytes
        if size > limit:
            raise OSError(f"it lies in {over_the_limit(size, limit)}")
    return images


def _read_columns(source: GroupFile, group: int, leaves: list[int]) -> Any:
    """Text that stands in many rows stays in its dictionary, so it takes its memory only once."""
    row_group = source.footer.metadata.row_group(group)
    leaves = list(dict.fromkeys(leaves))
    chunks = zip(leaves, map(row_group.column, leaves), strict=True)
    shared = [leaf for leaf, about in chunks if _has_shared_text(about)]
    # Without pyarrow's threads, a process can still fork.
    return _open(source, shared).reader.read_row_group(group, leaves, use_threads=False)


def _has_shared_text(about: Any) -> bool:
    is_plain_otherwise = not any("DELTA" in encoding for encoding in about.encodings)
    return about.physical_type == "BYTE_ARRAY" and about.has_dictionary_page and is_plain_otherwise


def _open(source: GroupFile, dictionaries: Sequence[int]) -> Any:
    return import_pyarrow().parquet.ParquetFile(
        Ranges(source.fetch, source.size),
        metadata=source.footer.metadata,
        read_dictionary=dictionaries,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _label_column(column: Any) -> Any:
    types = import_pyarrow().types
    if types.is_nested(_stored_type(column)):
        return _Nested(column)
    if not types.is_dictionary(column.type):
        return column.to_pylist()
    values = []
    for part in column.chunks:
        words = part.dictionary.to_pylist()
        values += [None if at is None else words[at] for at in part.indices.to_pylist()]
    return values


def _stored_type(column: Any) -> Any:
    """An extension, such as a tensor, is stored as one of Arrow's own types."""
    return getattr(column.type, "storage_type", column.type)


class _Nested:
    """Lists and structs are made anew for each sample, since a transform may change them."""

    def __init__(self, column: Any) -> None:
        self._column = column
        self._dtype = None
        types = import_pyarrow().types
        item = getattr(_stored_type(column), "value_type", None)
        if item is not None and types.is_floating(item):
            self._dtype = np.dtype(f"f{item.bit_width // 8}")
        elif item is not None and types.is_integer(item):  # torch's losses want 64 bits.
            self._dtype = np.dtype(np.uint64 if types.is_uint64(item) else np.int64)

    def __getitem__(self, row: int) -> Any:
        cell = self._column[row]
        if self._dtype is None or not cell.is_valid:
            return cell.as_py()
        items = getattr(cell, "value", cell).values
        if items.null_count:
            return cell.as_py()
        return items.to_numpy().astype(self._dtype)  # A list of numbers collates best as an array.
