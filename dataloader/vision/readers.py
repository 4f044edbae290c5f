"""The routes for ordinary PNG and JPEG files, which do not hold the GIL.

They decline whatever is unusual or flawed, so Pillow alone decides what is an error.
"""

import functools
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np
import PIL
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from dataloader.core.report import Stopwatch
from dataloader.vision.decode import Pixels, as_image
from dataloader.vision.kernel import Kernel
from dataloader.vision.plan import View

# A budget of pixels counts decoded ones this often: they should still be in the CPU cache
# when the kernel gets them. PNG files are decoded as they are read, and JPEG files later.
DECODED_WEIGHT = 32

_FILES_PER_CALL = 64
_FILE_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_FORMATS = {".png": "PNG", ".jpg": "JPEG", "jpeg": "JPEG"}

Read = Callable[[tuple[bytes, ...], int, int, bool], tuple[list[Any], float]]


class Readers:
    """`lacking` says why a format is left to Pillow."""

    def __init__(self, kernel: Kernel) -> None:
        self._read: dict[str, Read] = {}
        self.lacking: list[str] = []
        png, jpeg = extension("_png"), extension("_jpeg")
        if png is None:
            self.lacking.append("built without zlib, so Pillow reads PNG files")
        else:
            self._read["PNG"] = lambda names, limit, budget, _: png.read(
                names, limit, budget // DECODED_WEIGHT
            )
        if jpeg is None or not kernel.avx2 or not jpeg.can_decode():
            self.lacking.append("Pillow reads JPEG files")
        elif not _agrees_with_pillow(jpeg, kernel):
            self.lacking.append(f"Pillow {PIL.__version__} has its own JPEG pixels and reads those")
        else:
            self._read["JPEG"] = jpeg.read

    def read_ahead(
        self, paths: Sequence[str], upright: bool, budget: int, watch: Stopwatch
    ) -> Iterator[Pixels | None]:
        """Each path's image, or None for Pillow's files. Reads about `budget` pixels at once."""
        limit = int(min(Image.MAX_IMAGE_PIXELS or sys.maxsize, sys.maxsize))
        for format, group in groupby(paths, lambda path: _FORMATS.get(path[-4:].lower(), "")):
            names, read = tuple(map(system_name, group)), self._read.get(format)
            while read and names:
                watch.lap("transform")
                found, reading = read(names[:_FILES_PER_CALL], limit, budget, upright)
                watch.lap("decode")
                watch.move(reading, "decode", "read")
                names = names[len(found) :]
                yield from [image and Pixels(*image) for image in found]
            yield from [None] * len(names)


@functools.cache
def readers_for(kernel: Kernel) -> Readers:
    return Readers(kernel)


def extension(name: str) -> Any:
    """A C extension, or None if it was not built."""
    try:
        return import_module(f"dataloader.vision.{name}")
    except ImportError:
        return None


def system_name(path: str) -> bytes:
    """The path as the system takes it, or nothing if it cannot name a file."""
    try:
        return b"" if "\0" in path else path.encode(*_FILE_NAMES)
    except UnicodeError:
        return b""


def _agrees_with_pillow(jpeg: Any, kernel: Kernel) -> bool:
    """Pillow may be built on another libjpeg, whose pixels differ."""
    noise = Image.frombytes("RGB", (21, 19), np.random.default_rng(0).bytes(21 * 19 * 3))
    for subsampling in range(3):
        file = io.BytesIO()
        try:
            noise.save(file, "JPEG", subsampling=subsampling)
        except (KeyError, OSError):
            return False
        # Not Image.open, which would apply the user's limit on pixels.
        expected = JpegImageFile(io.BytesIO(file.getvalue())).tobytes()
        found = jpeg.parse(file.getvalue())
        pixels = found and kernel.pixels(Pixels(*found), View.whole(noise.size))
        if not pixels or as_image(pixels).tobytes() != expected:
            return False
    return True
