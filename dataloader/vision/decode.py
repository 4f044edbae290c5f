"""From a file to upright 8-bit pixels. Grey stays one channel, which is a third of the work."""

import io
import warnings
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from dataloader.vision import png
from dataloader.vision.ops import Size
from dataloader.vision.sources import Source

# Pillow looks for an orientation under these keys. Asking it costs more than looking first.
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
_QUARTER_TURNS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_T = TypeVar("_T")

# In a worker, a lazy image keeps Pillow's class and holds its lazy one under this name.
LAZY_CLASS = "_lazy_class"


class Pixels(NamedTuple):
    """An image that has not cost a Pillow object."""

    # This is bytes: one for each pixel in mode L, and RGBX in mode RGB. Or it is a capsule, which
    # decodes just the pixels that the kernel asks for, and may find a flaw only then.
    data: Any
    size: tuple[int, int]
    mode: str


Decoded = Image.Image | Pixels


def as_image(image: Decoded) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    stored = "L" if image.mode == "L" else "RGBX"
    return Image.frombytes(image.mode, image.size, image.data, "raw", stored)


def decode(source: Source, path: str, exif: bool, draft: Size | None = None) -> Image.Image:
    """Decode the file with Pillow, into mode L or RGB."""
    with source.open(path) as file:
        image = load(file, draft, exif)
        return turned_upright(grey_or_rgb(image), image) if exif else grey_or_rgb(image)


def load(file: BinaryIO, draft: Size | None = None, exif: bool = False) -> Image.Image:
    """Decode the file as it is stored. With `exif`, `draft` is a size of the upright image."""
    try:
        image = Image.open(file)
        require_sound(drafted(image, draft, exif))
    except ValueError as error:
        if "decompressed data too large" not in str(error).lower():
            raise
        file.seek(0)
        unpacked, profile = png.unpack_metadata(file.read())
        image = Image.open(io.BytesIO(unpacked))
        image.load()
        if profile is not None:
            image.info["icc_profile"] = profile
    return image


def jpeg_from_pillow(content: bytes, shrink: int) -> Image.Image:
    """Decode at one of a draft's scales. Unlike `Image.open`, this has no limit on pixels."""
    image = JpegImageFile(io.BytesIO(content))
    if shrink > 1:
        image.draft(None, (image.width // shrink, image.height // shrink))
    image.load()
    return image


def drafted(image: _T, size: Size | None, exif: bool = False) -> _T:
    """Have a JPEG file that is still unread decode at a smaller scale, if it stays this large."""
    if size is not None and isinstance(image, JpegImageFile):
        is_on_side = exif and _turn_of(image) in _QUARTER_TURNS
        image.draft(None, (size[1], size[0]) if is_on_side else size)
    return image


def drafted_if_unread(image: _T, size: Size | None) -> _T:
    """Draft an image from the user's code, and warn if that comes too late."""
    if size is not None and isinstance(image, Image.Image) and not vars(image).get("tile"):
        is_large = image.width >= 2 * size[0] and image.height >= 2 * size[1]
        if is_large and image.format in (None, "JPEG", "MPO"):
            warnings.warn(
                "draft=True does nothing here, because the image is already decoded. Make the "
                "Preprocess itself the transform of an ImageListDataset, or call it on "
                "Image.open(path) without convert.",
                stacklevel=1,
            )
    return drafted(image, size)


def lazy_class(image: Image.Image) -> Any:
    return vars(image).get(LAZY_CLASS) or type(image)


def require_sound(image: Image.Image) -> None:
    """Raise whatever loading the image does. A lazy image checks its file, and stays lazy."""
    if (check_file := getattr(lazy_class(image), "_check_file", None)) is None:
        image.load()
    else:
        check_file(image)


def turned_upright(image: Image.Image, original: Image.Image) -> Image.Image:
    """Turn the image as the metadata of `original` says."""
    # ImageOps.exif_transpose would write all tags again, and fail on any odd one.
    if (turn := _turn_of(original)) is not None:
        image = image.transpose(turn)
        # With the orientation left in, a user's own correction would turn it again.
        image.info = {k: v for k, v in image.info.items() if k not in _ORIENTATION_SOURCES}
    return image


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    if _ORIENTATION_SOURCES.isdisjoint(image.info):
        return None
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # The pixels are sound, and viewers show them as stored.
        return None


def grey_or_rgb(image: Image.Image) -> Image.Image:
    """Give the values of `image.convert("RGB")`, except that 16 bits are scaled and not clipped."""
    if not isinstance(image, Image.Image):
        raise TypeError(f"expected a PIL image, not {type(image).__name__}")
    require_sound(image)
    mode = image.mode
    if mode in ("L", "RGB"):
        return image
    # Before 10.3, Pillow opens a 16-bit PNG as 32-bit.
    if mode.startswith("I;16") or (mode == "I" and image.format in ("PNG", "PPM")):
        return Image.fromarray(
            ((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8)
        )
    if mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # The direct way gives the same colours, with a warning.
    return image.convert("L" if mode in ("1", "LA") else "RGB")
