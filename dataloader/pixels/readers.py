"""The C code's readers of image files, which open many files in one call without the GIL.

They never report an error. They decline, and Pillow judges the file.
"""

import sys
import threading
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dataloader.core.extension import native
from dataloader.core.sizes import Size
from dataloader.pixels.images import Pixels
from dataloader.storage.source import File


class ReadOptions(NamedTuple):
    """How files are to be opened. By default each is opened as it is stored."""

    max_pixels: int | None = None  # A larger image is declined.
    upright: bool = False  # If so, an image is turned as its EXIF orientation says.
    on_white: bool = False  # If not, alpha is dropped.
    is_parsed: bool = False  # If so, Pillow reads a PNG file's metadata, which may be anything.
    # A JPEG file shrinks as in a draft, up to this many times, if it stays as large as `draft`.
    most_shrink: int = 1
    draft: Size = (1, 1)
    # With this, the files after so many bytes are left for another call. Once all the images have
    # been dropped, the thread's next ones reuse their memory.
    budget: int | None = None


class Opened(NamedTuple):
    images: list[Pixels | None]  # None leaves a file to Pillow.
    size: int  # They take this many bytes.
    reading: float  # This many seconds were spent on the file system.


class _ThisThread(threading.local):
    stock: object = None  # The readers keep this thread's files in it.


_this_thread = _ThisThread()


def open_in_c(
    files: Sequence[File], formats: Collection[str], options: ReadOptions, vector: int
) -> Opened:
    """Open the contents or paths that have one of the formats of these names."""
    stock = None
    if options.budget is not None:
        stock = _this_thread.stock = _this_thread.stock or native.stock()
    found = native.open_files(
        Pixels,
        stock,
        tuple(files),
        sys.maxsize if options.budget is None else options.budget,
        (vector, "PNG" in formats, "JPEG" in formats),
        int(min(options.max_pixels or sys.maxsize, sys.maxsize)),
        options.upright,
        options.on_white,
        options.is_parsed,
        options.draft,
        options.most_shrink,
    )
    return Opened._make(found)
