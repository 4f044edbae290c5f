"""Decoding a file with Pillow, which defines the right pixels and judges every doubtful file."""

import io
import re
import warnings
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from dataloader.core.sizes import Size
from dataloader.pixels import png_metadata
from dataloader.pixels.images import require_sound
from dataloader.pixels.modes import (
    grey_or_rgb,
    has_signed_bytes,
    is_transparent,
    laid_on_white,
    unclipped,
)
from dataloader.pixels.opened import load_at_once
from dataloader.pixels.orientation import QUARTER_TURNS, orientation_of, turned_upright
from dataloader.storage.source import Source

_PNG_BITS_AT = 24
_PPM_HEADER = re.compile(rb"P[36](?:(?:\s|#[^\n]*\n)+([0-9]{1,9})){3}")  # It ends in the top value.
_T = TypeVar("_T")


def decode(
    source: Source, path: str, exif: bool, draft: Size | None = None, on_white: bool = False
) -> Image.Image:
    """Decode the file with Pillow, into mode L or RGB. Without `on_white`, alpha is dropped."""
    with source.open(path) as file:
        image = unclipped(load(file, draft, exif))
        pixels = laid_on_white(image) if on_white and is_transparent(image) else grey_or_rgb(image)
        return turned_upright(pixels, image) if exif else pixels


def decode_as_stored(source: Source, path: str, exif: bool) -> Image.Image:
    """Decode the file in its own mode, or refuse if Pillow has no mode for all that it holds."""
    with source.open(path) as file:
        content = file.read()
    image = load(io.BytesIO(content))
    bits, channels = _stored_depth(image, content)
    is_deep = image.mode.startswith(("I", "F"))
    if (bits > 8 and not is_deep) or channels > len(image.getbands()):
        raise ValueError(
            f"it has {bits}-bit values in several channels, of which Pillow keeps only the mode "
            f"{image.mode}. Override load_image, and read it with tifffile or OpenCV"
        )
    return with_stored_values(image, exif)


def with_stored_values(image: Image.Image, exif: bool) -> Image.Image:
    """Give a loaded file's own values, and with `exif` turn them upright."""
    values = image
    if has_signed_bytes(image):  # Pillow reads a signed byte of -100 as 156.
        values = Image.fromarray(np.asarray(image).view(np.int8).astype(np.int32))
    return turned_upright(values, image) if exif else values


def _stored_depth(image: Image.Image, content: bytes) -> tuple[int, int]:
    """Return the bits of a value, and for a TIFF file its number of channels."""
    if isinstance(image, TiffImageFile):
        bits = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))
        return max(bits), image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1)
    if image.format == "PPM" and (header := _PPM_HEADER.match(content)):
        return int(header[1]).bit_length(), 1
    return content[_PNG_BITS_AT] if image.format == "PNG" else 8, 1


def load(file: BinaryIO, draft: Size | None = None, exif: bool = False) -> Image.Image:
    """Decode the file as it is stored. With `exif`, `draft` is a size of the upright image."""
    try:
        image = Image.open(file)
        load_at_once(image)
        require_sound(drafted(image, draft, exif))
    except ValueError as error:
        if "decompressed data too large" not in str(error).lower():
            raise
        file.seek(0)
        unpacked, profile = png_metadata.unpack_metadata(file.read())
        image = Image.open(io.BytesIO(unpacked))
        image.load()
        if profile is not None:
            image.info["icc_profile"] = profile
    return image


def drafted(image: _T, size: Size | None, exif: bool = False) -> _T:
    """Have a JPEG file that is still unread decode at a smaller scale, if it stays this large."""
    if size is not None and isinstance(image, JpegImageFile):
        is_on_side = exif and orientation_of(image) in QUARTER_TURNS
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
