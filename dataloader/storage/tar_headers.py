"""Walking the headers of a tar file, and telling its end from a hole in it.

`tarfile` takes several times as long for each header, which adds up over millions of them. It also
stops at the first block of zeros without a word. But a download that has failed leaves zeros, since
many tools make the file at its full size first. So zeros count as an end only if they are as many
as a writer leaves: two blocks, and those that fill up the last record.
"""

import zlib
from collections.abc import Iterator
from typing import BinaryIO

from dataloader.core.cancellation import check_cancelled

BLOCK = 512

_RECORD = 20 * BLOCK  # GNU tar, bsdtar and Python fill a file up to a multiple of this.
_END = 2 * BLOCK
MOST_END_BYTES = _END + _RECORD - BLOCK

_ZEROS = bytes(BLOCK)
_WITHOUT_DATA = b"123456"
_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
_MOST_EXTENDED_BYTES = 16 << 20

Extended = dict[bytes, bytes]


def is_header(block: bytes) -> bool:
    try:
        stated = _number(block[148:156])
    except ValueError:
        return False
    # Adler-32 begins with the sum of the bytes, and is much faster than `sum`.
    total = zlib.adler32(block) % 65536 - 1 - sum(block[148:156]) + 8 * ord(" ")
    return len(block) == BLOCK and (total - stated) % 65521 == 0


def headers(file: BinaryIO, size: int) -> Iterator[tuple[int, int, bytes, Extended]]:
    """Yield each member's place, size and header, and what earlier headers say about it."""
    at = 0
    extended = Extended()
    start = 0  # `cat` joins tar files, and the present one begins here.
    while at < size:
        check_cancelled()
        file.seek(at)
        header = file.read(BLOCK)
        if header == _ZEROS:
            if extended:  # The member that these describe is gone.
                raise _hole(at)
            at = start = _after_the_end(file, start, at, size)
            if at == size:
                return
            continue
        kind = header[156:157]
        try:
            length = _length(header, extended, room=size - at - BLOCK)
            if kind == b"x":
                extended |= _pax_records(file.read(length))
            elif kind in _LONG_NAMES:
                extended[_LONG_NAMES[kind]] = file.read(length)
        except ValueError:
            raise ValueError(f"is damaged or cut short at byte {at:,}") from None
        if kind not in b"xgLK":
            yield at, length, header, extended
            extended = {}
        at += BLOCK + -(-length // BLOCK) * BLOCK
    raise ValueError(
        "is cut short: it lacks the zeros that end a tar file. Copy it again. If no member is "
        f"missing, add the end with truncate -s {at + _END}"
    )


def _length(header: bytes, extended: Extended, room: int) -> int:
    """Return how many bytes of data follow the header, or raise ValueError if it is damaged."""
    if not is_header(header):
        raise ValueError
    kind = header[156:157]
    stated = _number(header[124:136])
    length = 0 if kind in _WITHOUT_DATA else int(extended.get(b"size", stated))
    if not 0 <= length <= room:
        raise ValueError
    if kind in b"xgLK" and length > _MOST_EXTENDED_BYTES:
        raise ValueError
    return length


def _after_the_end(file: BinaryIO, start: int, end: int, size: int) -> int:
    """Zeros begin at `end`. Return where the next tar file begins, or else the size."""
    at = end + BLOCK
    while (block := file.read(BLOCK)) and not any(block):
        at += len(block)
        if at - end > MOST_END_BYTES:
            raise _hole(end)
    if not block:
        return size
    if at - end < _END:
        raise _hole(end)
    if is_header(block):
        if (at - start) % _RECORD:
            raise _hole(end)
        return at
    # Other data may follow the end, such as a signature. The rest of a tar file may not.
    last = block
    while block := file.read(BLOCK):
        check_cancelled()
        if is_header(block):
            raise _hole(end)
        last = block
    if last == _ZEROS:
        raise _hole(end)
    return size


def _hole(at: int) -> ValueError:
    return ValueError(
        f"has a hole of zeros at byte {at:,}, as a copy that was cut short leaves. Copy it again. "
        "If no member is missing, unpack it with tar --ignore-zeros -xf, and pack it anew"
    )


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _pax_records(data: bytes) -> Extended:
    records = {}
    at = 0
    while (space := data.find(b" ", at)) > 0 and (end := at + int(data[at:space])) > space:
        key, _, records[key] = data[space + 1 : end - 1].partition(b"=")
        at = end
    return records
