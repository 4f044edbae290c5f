"""The route for ordinary PNG files that does not hold the GIL."""

import os
import sys
from collections.abc import Iterator, Sequence

from PIL import Image

from dataloader.vision.decode import Pixels

try:
    from dataloader.vision import _png

    AVAILABLE = True
except ImportError:
    AVAILABLE = False

_FILES_PER_CALL = 64


def read_ahead(paths: Sequence[str], budget: int) -> Iterator[Pixels | None]:
    """The pixels of each path, or None for Pillow's files. Reads about `budget` pixels at once."""
    names = [_name(path) for path in paths]
    limit = int(min(Image.MAX_IMAGE_PIXELS or sys.maxsize, sys.maxsize))
    done = 0
    while done < len(names):
        if not names[done]:
            done += 1
            yield None
            continue
        for found in _png.read(tuple(names[done : done + _FILES_PER_CALL]), limit, budget):
            done += 1
            yield None if found is None else Pixels(*found)


def _name(path: str) -> bytes:
    """The path as the system takes it, or nothing if it is not worth trying."""
    if not AVAILABLE or not path.endswith((".png", ".PNG")) or "\0" in path:
        return b""
    try:
        return os.fsencode(path)
    except UnicodeError:
        return b""
