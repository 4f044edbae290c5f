"""From a file to upright 8-bit pixels. Grey stays one channel, which is a third of the work."""

import io
import re
import warnings
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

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
_WITH_ALPHA = ("RGBA", "RGBa", "LA", "La", "PA")
_PNG_BITS_AT = 24
_SIGNED = 2  # This is a value of TIFF's SampleFormat.
_PPM_HEADER = re.compile(rb"P[36](?:(?:\s|#[^\n]*\n)+([0-9]{1,9})){3}")  # It ends in the top value.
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
    if _has_signed_bytes(image):  # Pillow reads a signed byte of -100 as 156.
        values = Image.fromarray(np.asarray(image).view(np.int8).astype(np.int32))
    return turned_upright(values, image) if exif else values


def _has_signed_bytes(image: Image.Image) -> bool:
    if image.mode != "L" or not isinstance(image, TiffImageFile):
        return False
    return _SIGNED in image.tag_v2.get(ExifTags.Base.SampleFormat, ())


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


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation, which is 1 for an image that stays as it is stored."""
    if _ORIENTATION_SOURCES.isdisjoint(image.info):
        return 1
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(found) if found in _TURNS else 1
    except Exception:  # The pixels are sound, and viewers show them as stored.
        return 1


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    return _TURNS.get(orientation_of(image))


def is_transparent(image: Image.Image) -> bool:
    """Whether the image can have pixels that let the ground show. Its header is enough."""
    palette = image.palette.mode if image.mode == "P" and image.palette else ""
    return image.mode in _WITH_ALPHA or palette == "RGBA" or "transparency" in image.info


def would_clip(image: Image.Image) -> bool:
    """Whether it has floats, a sign or 32 bits, for which no range is agreed on."""
    if _has_signed_bytes(image):
        return True
    # Before 10.3, Pillow opens a 16-bit PNG as 32-bit.
    return image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM"))


def unclipped(image: _T) -> _T:
    """Refuse an image that `grey_or_rgb` would clip."""
    if isinstance(image, Image.Image) and would_clip(image):
        raise ValueError(
            f"it has {'floats' if image.mode == 'F' else 'signed or 32-bit integers'}, which 8 "
            "bits would clip. To keep them, pass mode=None and a transform that scales them"
        )
    return image


def laid_on_white(image: Image.Image) -> Image.Image:
    """Give the image in mode L or RGB, as a viewer with a white ground shows it."""
    if image.mode.startswith("I"):
        colours = grey_or_rgb(image)
        alpha = Image.fromarray(np.asarray(image) != image.info["transparency"])
    else:
        both = image.convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA")
        colours, alpha = both.convert(both.mode[:-1]), both.getchannel("A")
    ground = Image.new(colours.mode, image.size, "white")
    ground.paste(colours, mask=alpha)
    ground.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return ground


def grey_or_rgb(image: Image.Image) -> Image.Image:
    """Give the values of `image.convert("RGB")`, except that 16 bits are scaled and not clipped."""
    if not isinstance(image, Image.Image):
        raise TypeError(f"expected a PIL image, not {type(image).__name__}")
    require_sound(image)
    mode = image.mode
    if mode in ("L", "RGB"):
        return image
    if mode.startswith("I") and not would_clip(image):
        return Image.fromarray(
            ((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8)
        )
    if mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # The direct way gives the same colours, with a warning.
    return image.convert("L" if mode in ("1", "LA") else "RGB")
