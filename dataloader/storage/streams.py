"""Reading all of a file object, which may be of any class."""

from typing import IO

_BLOCK = 1 << 16  # Pillow reads this much at a time, so any file that it takes can.


def read_whole(file: IO[bytes], most: int) -> bytes:
    file.seek(0)
    blocks = []
    size = 0
    while block := file.read(_BLOCK):
        blocks.append(block)
        size += len(block)
        if size > most:
            raise OSError(f"the file has more than {most:,} bytes")
    return b"".join(blocks)
