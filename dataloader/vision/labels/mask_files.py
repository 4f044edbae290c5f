"""Reading a mask's file, whose pixels are class ids and have to lie on those of its image."""

import io
from collections.abc import Sequence
from numbers import Integral
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from dataloader.core.messages import Option, option_error
from dataloader.core.sizes import Size
from dataloader.pixels import png_metadata
from dataloader.pixels.orientation import orientation_of
from dataloader.pixels.pillow import load, with_stored_values
from dataloader.storage.source import Source

Exif = bool | Literal["each"]

# The last three can be lossless too, but Pillow does not say whether a file is.
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF", "HEIF", "JPEG2000")
_LOSSY_IN_TIFF = ("jpeg", "tiff_jpeg", "webp")
_PNG_ORIENTATIONS = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")


def check_mask_values(values: Any) -> tuple[int, ...] | None:
    if values is None:
        return None
    listed = list(values) if np.ndim(values) == 1 else []
    if not listed or not all(isinstance(value, Integral) for value in listed):
        raise TypeError(f"mask_values must list integers, such as [0, 255], not be {values!r}")
    return tuple(sorted(set(map(int, listed))))


def read_mask(
    source: Source,
    path: str,
    image_path: str,
    image_size: Size | None,
    exif: Exif,
    values: Sequence[int] | None,
) -> Image.Image:
    """Decode into mode L or I. A palette's indices are the ids, and nothing is scaled."""
    with source.open(path) as file:
        content = file.read()
    stored = load(io.BytesIO(content))
    ids = _ids_in(with_stored_values(stored, bool(exif)))
    if _is_lossy(stored, content):
        ids = _nearest(ids, values, str(stored.format))
    mask = Image.fromarray(ids)
    if image_size is not None and mask.size != image_size:
        problem = f"the mask is {mask.size}, its image {image_size}"
        if mask.size == image_size[::-1]:
            raise option_error(
                problem, ". If only one has an EXIF orientation, pass ", Option("exif", False)
            )
        raise ValueError(problem)
    if exif != "each":
        own = _orientation_in(io.BytesIO(content), exif)
        _require_one_turn(own, _orientation_at(source, image_path, exif), image_size)
    return mask


def _ids_in(image: Image.Image) -> NDArray[Any]:
    ids = np.asarray(image)
    if ids.ndim == 3:
        colours = ids[..., :3] if ids.shape[2] > 2 else ids[..., :1]
        if (colours != colours[..., :1]).any():
            raise ValueError("a mask must be grey or have a palette, but this one has colours")
        if image.mode.endswith("A") and np.ptp(ids[..., -1]) and not np.ptp(colours):
            raise ValueError("a mask must be grey or have a palette, but this one has only alpha")
        ids = colours[..., 0]
    if ids.dtype.kind == "f" and (ids != ids.round()).any():
        raise ValueError("a mask must hold whole numbers")
    return ids.astype(np.uint8 if ids.itemsize == 1 else np.int32)


def _is_lossy(image: Image.Image, content: bytes) -> bool:
    if image.format != "WEBP":
        return image.format in _LOSSY_FORMATS or image.info.get("compression") in _LOSSY_IN_TIFF
    at = 12  # The chunks follow the RIFF header. Each has a name, a length and an even size.
    while at < len(content) and content[at : at + 4] != b"VP8L":
        length = int.from_bytes(content[at + 4 : at + 8], "little")
        at += 8 + length + length % 2
    return at >= len(content)


def _nearest(ids: NDArray[Any], values: Sequence[int] | None, format: str) -> NDArray[Any]:
    if values is None:
        raise option_error(
            f"the mask is a {format} file, whose lossy compression makes up classes along each "
            "edge. Use masks in PNG, or list the values that are meant, as in ",
            Option("mask_values", [0, 255]),
        )
    meant = np.array(values)
    nearest = meant[np.searchsorted((meant[1:] + meant[:-1]) / 2, ids)]
    return np.asarray(nearest, ids.dtype if meant[0] >= 0 and meant[-1] < 256 else np.int32)


def _require_one_turn(of_mask: int, of_image: int, size: Size | None) -> None:
    # If only one lies on its side and the sizes fit, then the mask was drawn on the upright image.
    is_one_on_side = (of_mask > 4) != (of_image > 4)
    sizes_decide = is_one_on_side and size is not None and size[0] != size[1]
    if of_mask != of_image and not sizes_decide:
        raise option_error(
            f"its image has the EXIF orientation {of_image} and the mask {of_mask}, so they may "
            "not lie on each other. If the mask was drawn on the image as a viewer shows it, "
            "pass ",
            Option("exif", "each"),
            ". If it was drawn on the pixels as they are stored, pass ",
            Option("exif", False),
            ", or for a TIFF file, which Pillow always turns, remove its tag",
        )


def _orientation_at(source: Source, path: str, exif: Exif) -> int:
    if not exif and not path.lower().endswith((".tif", ".tiff")):
        return 1
    try:
        with source.open(path) as file:
            return _orientation_in(file, exif)
    except OSError:  # An override of `load_image` may read what Pillow cannot.
        return 1


def _orientation_in(file: BinaryIO, exif: Exif) -> int:
    """Say how reading turns the file, if possible without decoding it."""
    if file.read(len(png_metadata.SIGNATURE)) == png_metadata.SIGNATURE:
        # A PNG file may have its metadata behind its pixels.
        may_be_turned = exif and any(map(file.read().__contains__, _PNG_ORIENTATIONS))
        file.seek(0)
        return orientation_of(load(file)) if may_be_turned else 1
    file.seek(0)
    image = Image.open(file)
    if image.format == "TIFF":
        return int(image.getexif().get(ExifTags.Base.Orientation) or 1)
    return orientation_of(image) if exif else 1
