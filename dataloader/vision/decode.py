"""From a file to upright 8-bit pixels. Grey stays one channel, which is a third of the work."""

from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

# Where Pillow looks for an orientation. Asking it costs more than looking here first.
_ORIENTATION_SOURCES = frozenset({"exif", "Raw profile type exif", "XML:com.adobe.xmp", "xmp"})
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Pixels(NamedTuple):
    """An image that has not cost a Pillow object."""

    # Bytes: one for each pixel in mode L, and RGBX in mode RGB. Or a capsule, from which the
    # kernel gets just the pixels that it needs, unless the capsule then finds a flaw.
    data: Any
    size: tuple[int, int]
    mode: str


Source = Image.Image | Pixels


def as_image(source: Source) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    stored = "L" if source.mode == "L" else "RGBX"
    return Image.frombytes(source.mode, source.size, source.data, "raw", stored)


def decode(path: str, exif: bool) -> Image.Image:
    """The file's image, in mode L or RGB."""
    with open(path, "rb") as file:
        image = Image.open(file)
        image.load()
        return turned(grey_or_rgb(image), image) if exif else grey_or_rgb(image)


def turned(image: Image.Image, original: Image.Image) -> Image.Image:
    """Upright, as the metadata of `original` says."""
    if _ORIENTATION_SOURCES.isdisjoint(original.info):
        return image
    # Not ImageOps.exif_transpose, which writes all tags again and fails on any odd one.
    try:
        turn = _TURNS.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # the pixels are sound, and viewers show them as stored
        turn = None
    if turn is not None:
        image = image.transpose(turn)
        # Or a user's own correction would turn it again.
        image.info = {k: v for k, v in image.info.items() if k not in _ORIENTATION_SOURCES}
    return image


def grey_or_rgb(image: Image.Image) -> Image.Image:
    """The values of `image.convert("RGB")`, except that 16 bits are scaled and not clipped."""
    if not isinstance(image, Image.Image):
        raise TypeError(f"expected a PIL image, not {type(image).__name__}")
    image.load()
    mode = image.mode
    if mode in ("L", "RGB"):
        return image
    # Before 10.3, Pillow opens a 16-bit PNG as 32-bit.
    if mode.startswith("I;16") or (mode == "I" and image.format in ("PNG", "PPM")):
        return Image.fromarray(
            ((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8)
        )
    if mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # the direct way gives the same colours, with a warning
    return image.convert("L" if mode in ("1", "LA") else "RGB")
