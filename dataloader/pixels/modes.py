"""From any of Pillow's modes to 8-bit grey or RGB. Grey stays one channel, which is less work."""

from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from dataloader.core.messages import Option, option_error
from dataloader.pixels.images import require_sound

_WITH_ALPHA = ("RGBA", "RGBa", "LA", "La", "PA")
_T = TypeVar("_T")
_SIGNED = 2  # This is a value of TIFF's SampleFormat.


def has_signed_bytes(image: Image.Image) -> bool:
    if image.mode != "L" or not isinstance(image, TiffImageFile):
        return False
    return _SIGNED in image.tag_v2.get(ExifTags.Base.SampleFormat, ())


def is_transparent(image: Image.Image) -> bool:
    """Whether the image can have pixels that let the ground show. Its header is enough."""
    palette = image.palette.mode if image.mode == "P" and image.palette else ""
    return image.mode in _WITH_ALPHA or palette == "RGBA" or "transparency" in image.info


def would_clip(image: Image.Image) -> bool:
    """Whether it has floats, a sign or 32 bits, for which no range is agreed on."""
    if has_signed_bytes(image):
        return True
    # Before 10.3, Pillow opens a 16-bit PNG as 32-bit.
    return image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM"))


def unclipped(image: _T) -> _T:
    """Refuse an image that `grey_or_rgb` would clip."""
    if isinstance(image, Image.Image) and would_clip(image):
        raise option_error(
            f"it has {'floats' if image.mode == 'F' else 'signed or 32-bit integers'}, which 8 "
            "bits would clip. To keep them, pass ",
            Option("mode", None),
            " and a transform that scales them",
        )
    return image


def laid_on_white(image: Image.Image) -> Image.Image:
    """Give the image in mode L or RGB, as a viewer with a white ground shows it."""
    if image.mode.startswith("I"):
        colours = grey_or_rgb(image)
        alpha = Image.fromarray(np.asarray(image) != image.info["transparency"])
    else:
        both = image.convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA")
        colours = both.convert(both.mode[:-1])
        alpha = both.getchannel("A")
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
