"""From the arguments of Pillow's methods to operations.

Each function returns None for any arguments but the most ordinary. Pillow's own method then gets
them, and also finds their faults.
"""

from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from dataloader.pixels.ops import BLACK, Colour, Operation
from dataloader.pixels.ops.colour import MapLevels
from dataloader.pixels.ops.filters import Blur, Sharpness
from dataloader.pixels.ops.geometry import Crop, HorizontalFlip, Resize
from dataloader.pixels.ops.warps import Affine, Transpose

_MAX_SIDE = 1 << 16
_MAX_PIXELS = 1 << 26
_RESIZE_FILTERS = (0, 1, 2, 3)  # The kernel has nearest, Lanczos, bilinear and bicubic.
_WARP_FILTERS = (0, 2, 3)
_WHOLE = (int, np.integer)
_REAL = (int, float, np.integer)


def crop(box: Any) -> Crop | None:
    corners = _rounded(box, 4, _REAL)
    if corners is None:
        return None
    left, top, right, bottom = corners
    size = right - left, bottom - top
    return Crop((left, top, *size)) if is_modest(*size) else None


def resize(size: Any, resample: Any) -> Resize | None:
    filter = Image.Resampling.BICUBIC if resample is None else resample
    sides = _rounded(size, 2, _WHOLE)
    if sides is None or not is_modest(*sides):
        return None
    return Resize((sides[0], sides[1]), int(filter)) if _is_in(filter, _RESIZE_FILTERS) else None


def transpose(method: Any) -> Operation | None:
    if not _is_in(method, range(len(Image.Transpose))):
        return None
    turn = Image.Transpose(method)
    return HorizontalFlip() if turn == Image.Transpose.FLIP_LEFT_RIGHT else Transpose(turn)


def point(levels: Any, bands: int) -> MapLevels | None:
    if type(levels) not in (list, tuple) or len(levels) != 256 * bands:
        return None
    try:
        table = bytes(levels)
    except (TypeError, ValueError):
        whole = _rounded(levels, len(levels), _REAL)
        if whole is None:
            return None
        table = bytes(min(max(level, 0), 255) for level in whole)
    return MapLevels(table[:256] if table == table[:256] * bands else table)


def filter(given: Any) -> Operation | None:
    if given is ImageFilter.SMOOTH:
        return Sharpness(0)
    if type(given) not in (ImageFilter.GaussianBlur, ImageFilter.BoxBlur):
        return None
    radius: Any = vars(given).get("radius")
    is_usual = len(vars(given)) == 1 and type(radius) in (int, float) and 0 <= radius < _MAX_SIDE
    return Blur(radius, type(given) is ImageFilter.GaussianBlur) if is_usual else None


def transform(
    mode: str, size: Any, method: Any, data: Any, resample: Any, fillcolor: Any
) -> Affine | None:
    sides = _rounded(size, 2, _WHOLE)
    fill = _colour(fillcolor, mode)
    is_known = _is_in(method, [Image.Transform.AFFINE]) and _is_in(resample, _WARP_FILTERS)
    if not is_known or fill is None or sides is None or type(data) not in (tuple, list):
        return None
    numbers: list[Any] = [each for each in data if isinstance(each, _REAL)]
    matrix = tuple(float(each) for each in numbers if abs(each) < 1e15)
    if not len(matrix) == len(data) == 6 or min(sides) < 1 or sides[0] * sides[1] > 4 * _MAX_PIXELS:
        return None
    return Affine((sides[0], sides[1]), matrix, int(resample), fill)


def is_modest(width: int, height: int) -> bool:
    """Whether Pillow would make an image of this size without a warning."""
    limit = Image.MAX_IMAGE_PIXELS
    most = _MAX_PIXELS if limit is None else min(limit, _MAX_PIXELS)
    return 0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE and width * height <= most


def _is_in(given: Any, choices: Any) -> bool:
    return isinstance(given, int) and given in choices


def _colour(given: Any, mode: str) -> Colour | None:
    if mode not in ("L", "RGB"):
        return None
    if given is None or _is_in(given, [0]):
        return BLACK
    levels = (given,) * 3 if mode == "L" else given
    is_usual = type(levels) is tuple and [_is_in(n, range(256)) for n in levels] == [True] * 3
    return (levels[0], levels[1], levels[2]) if is_usual else None


def _rounded(given: Any, count: int, kinds: tuple[type, ...]) -> list[int] | None:
    """Round the numbers as Pillow does, if they are ordinary ones."""
    if type(given) not in (tuple, list) or len(given) != count:
        return None
    numbers: list[Any] = [each for each in given if isinstance(each, kinds)]
    whole = [int(round(each)) for each in numbers if -_MAX_SIDE <= each <= _MAX_SIDE]  # noqa: RUF046
    return whole if len(whole) == count else None
