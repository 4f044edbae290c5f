"""The sizes of a list's images, from their headers."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from dataloader.core.sizes import Size
from dataloader.pixels.orientation import QUARTER_TURNS, orientation_of
from dataloader.vision.image_files import ImageFiles
from dataloader.vision.spatial import size_of

_THREADS = 16  # They mostly wait for the disk or the network.
_ROWS_AT_ONCE = 64
_PNG_TAIL = 1 << 16
_PNG_ORIENTATIONS = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")


class ImageSizes:
    """The width and height of each image as it is loaded, in an array of N x 2.

    The first use reads the files' headers, in parallel.
    """

    # This is not a property, because a subclass may assign an attribute of this name.
    def __get__(self, images: Any, kind: type | None = None) -> NDArray[np.int64]:
        if images is None:
            return self  # type: ignore[return-value]
        known = vars(images).get("_loader_sizes")
        if known is None or known[0] != images.exif:
            sizes = _read_sizes(images._loader_files(), len(images._index))
            known = images._loader_sizes = images.exif, sizes
        view: NDArray[np.int64] = known[1].view()
        view.flags.writeable = False
        return view


def _read_sizes(files: ImageFiles, count: int) -> NDArray[np.int64]:
    def read(rows: Sequence[int]) -> list[Size | None]:
        return [_from_header(files, path) for path in files.paths(rows)]

    found: list[Size | None] = [None] * count
    if not files.own_loading:  # An override may give any size, and need not suit threads.
        runs = [range(count)[at : at + _ROWS_AT_ONCE] for at in range(0, count, _ROWS_AT_ONCE)]
        pool = ThreadPoolExecutor(_THREADS, "dataloader-sizes")
        try:
            found = [size for sizes in pool.map(read, runs) for size in sizes]
        finally:
            pool.shutdown(cancel_futures=True)
    sizes = [size or size_of(files.read(row, files.load_image)) for row, size in enumerate(found)]
    return np.array(sizes, np.int64).reshape(-1, 2)


def _from_header(files: ImageFiles, path: str) -> Size | None:
    """Return None if only loading the image can tell its size, or what is wrong with it."""
    with suppress(Exception), files.source.open(path) as file:
        image = Image.open(file)
        # Pillow turns a TIFF file itself, and its releases differ in when the size shows that.
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            return None
        if not files.exif:
            return image.size
        if image.format == "PNG" and "exif" not in image.info and _has_late_orientation(file):
            return None
        width, height = image.size
        return (height, width) if orientation_of(image) in QUARTER_TURNS else (width, height)
    return None


def _has_late_orientation(file: BinaryIO) -> bool:
    """A PNG file may have its metadata after the pixels."""
    file.seek(max(file.seek(0, os.SEEK_END) - _PNG_TAIL, 0))
    tail = file.read()
    return any(mark in tail for mark in _PNG_ORIENTATIONS)
