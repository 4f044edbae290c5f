"""PNG files whose colour profile or text is larger than Pillow will unpack.

Its limit is a global of Pillow's, which is not ours to raise. So such a file is rewritten in
memory with its text unpacked and its profile set aside.
"""

import struct
import zlib
from collections.abc import Iterator

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_METADATA = 64 << 20  # This many bytes is also Pillow's limit on all of a file's text.


def unpack_metadata(file: bytes) -> tuple[bytes, bytes | None]:
    """Return the file without compressed text or a colour profile, and that profile."""
    parts = [SIGNATURE]
    profile = None
    room = MAX_METADATA
    for kind, data, whole in _chunks(file):
        key, _, rest = data.partition(b"\0") if kind != b"IDAT" else (b"", b"", b"")
        if kind in (b"iCCP", b"zTXt"):
            head = key + b"\0"
            packed = rest[1:]
        elif kind == b"iTXt" and rest[:1] == b"\1" and rest[2:].count(b"\0") >= 2:
            language, title, packed = rest[2:].split(b"\0", 2)
            head = b"\0".join((key, b"\0", language, title, b""))
        else:
            parts.append(whole)
            continue
        try:
            text = zlib.decompressobj().decompress(packed, room + 1)
        except zlib.error:  # Pillow passes over such a chunk too.
            continue
        room = room - len(text)
        if room < 0:
            raise ValueError(
                f"its colour profile and text unpack to more than {MAX_METADATA >> 20} MiB"
            )
        if kind == b"iCCP":
            profile = text
        else:
            body = (b"tEXt" if kind == b"zTXt" else kind) + head + text
            parts += [struct.pack(">I", len(body) - 4), body, struct.pack(">I", zlib.crc32(body))]
    return b"".join(parts), profile


def _chunks(file: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    at = len(SIGNATURE)
    while at < len(file):
        end = at + 12 + int.from_bytes(file[at : at + 4], "big")
        kind = file[at + 4 : at + 8]
        yield kind, file[at + 8 : end - 4], file[at:end]
        at = len(file) if kind == b"IEND" else end
