"""Where the members of a zip file lie, and their content."""

import struct
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np

from dataloader.core.extension import native
from dataloader.storage.sidecar import Offsets, narrowed, packed
from dataloader.storage.spans import MAX_MEMBER_BYTES, Content, Member, StoredFile, changed

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # It ends with the lengths of the name and the extras.
_MOST_HEADER_BYTES = _LOCAL_HEADER.size + 2 * 0xFFFF
_IS_ENCRYPTED = 0x1
_IS_UTF8 = 0x800
_FIELD = struct.Struct("<HH")  # An extra field begins with its kind and its length.
_UNICODE_PATH = 0x7075
_ENCRYPTED = 99  # This stands in for the method of such a member.


def scan(file: BinaryIO) -> Offsets:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            end = archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise ValueError(f"is damaged or cut short: {error}") from None
    files = [entry for entry in entries if not entry.filename.endswith(("/", "\\"))]
    starts = np.array([entry.header_offset for entry in files], np.int64)
    stored = np.array([entry.compress_size for entry in files], np.uint64)
    if ((starts < 0) | (starts >= end) | (stored > end)).any():
        raise ValueError("is damaged, or is one part of a split archive")
    # Only a member's own header says how long it is, so all up to the next member is read.
    bounds = np.unique([*(entry.header_offset for entry in entries), end])
    lengths = bounds[bounds.searchsorted(starts, "right")] - starts
    methods = [_ENCRYPTED if e.flag_bits & _IS_ENCRYPTED else e.compress_type for e in files]
    arrays = {
        "starts": narrowed(starts),
        "lengths": narrowed(np.minimum(lengths, stored.astype(np.int64) + _MOST_HEADER_BYTES)),
        "stored": narrowed(stored),
        "sizes": narrowed([min(entry.file_size, 1 << 62) for entry in files]),
        "methods": narrowed(methods),
        "checksums": narrowed([entry.CRC for entry in files]),
        "names": packed(list(map(_name, files))),
    }
    return Offsets("zip", {}, arrays)


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _IS_UTF8:
        stored = entry.orig_filename.encode("cp437")
        with suppress(UnicodeError):  # The zip command of macOS writes UTF-8 without saying so.
            name = (_unicode_path(entry.extra, stored) or stored).decode().partition("\0")[0]
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def _unicode_path(extra: bytes, stored_name: bytes) -> bytes | None:
    """Find the name in UTF-8 that tools on Windows add. Python reads it only from 3.12 on."""
    at = 0
    while at + _FIELD.size <= len(extra):
        kind, length = _FIELD.unpack_from(extra, at)
        at += _FIELD.size + length
        if kind == _UNICODE_PATH:
            # The checksum differs if a tool that does not know the field has renamed the member.
            start = struct.pack("<BI", 1, zlib.crc32(stored_name))
            field = extra[at - length : at]
            return field.removeprefix(start) if field.startswith(start) else None
    return None


def member(
    file: StoredFile, start: int, length: int, stored: int, size: int, method: int, checksum: int
) -> Member:
    """The numbers are those of the scan's arrays, in their order."""
    if max(size, stored) > MAX_MEMBER_BYTES:
        return Member.oversized(file, max(size, stored))
    return Member((file, start, length), size, partial(_content, stored, size, method, checksum))


def crc32(content: Content) -> int:
    return zlib.crc32(native.with_same_crc(content) if native else content)


def _content(stored: int, size: int, method: int, checksum: int, data: Content) -> Content:
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        how = "encrypted" if method == _ENCRYPTED else f"compressed with method {method}"
        raise OSError(f"the member is {how}: pack the files again with zip -0")
    try:
        magic, *lengths = _LOCAL_HEADER.unpack_from(data)
        content: Content = memoryview(data)[_LOCAL_HEADER.size + sum(lengths) :][:stored]
        if method == zipfile.ZIP_DEFLATED:
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
    except (struct.error, zlib.error):
        raise changed() from None
    if magic != b"PK\3\4" or len(content) != size or crc32(content) != checksum:
        raise changed()
    return content
