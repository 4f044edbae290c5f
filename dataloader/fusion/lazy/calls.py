"""From the arguments of Pillow's methods to operations.

Each function returns None for any arguments but the most ordinary. Pillow's own method then gets
them, and also finds their faults.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageColor, ImageFilter

from dataloader.core.sizes import Size
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import as_image
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.ops import BLACK, Colour, Operation
from dataloader.pixels.ops.colour import MapLevels
from dataloader.pixels.ops.filters import Blur, Sharpness
from dataloader.pixels.ops.geometry import Crop, HorizontalFlip, Resize, ResizeBox
from dataloader.pixels.ops.warps import Affine, Pad, Transpose
from dataloader.pixels.plan import Plan

_MAX_SIDE = 1 << 16
_MAX_PIXELS = 1 << 26
_RESIZE_FILTERS = (0, 1, 2, 3)  # The kernel has nearest, Lanczos, bilinear and bicubic.
_WARP_FILTERS = (0, 2, 3)
_WHOLE = (int, np.integer)
_REAL = (int, float, np.integer)
_TRIAL_BOXES = (
    ((25, 60), (20, 20), (0.5, 20.25, 24, 42)),
    ((60, 45), (20, 20), (19.5, 0, 41.75, 45)),
    ((25, 30), (20, 20), (0.25, 0.5, 25, 30)),
    ((25, 31), (20, 20), (0, 0.5, 25, 31)),
    ((3, 301), (9, 120), (0.5, 150, 3, 301)),
)


def crop(box: Any) -> Crop | None:
    corners = _rounded(box, 4, _REAL)
    if corners is None:
        return None
    left, top, right, bottom = corners
    size = right - left, bottom - top
    return Crop((left, top, *size)) if is_modest(*size) else None


def size_of(given: Any) -> Size | None:
    sides = _rounded(given, 2, _WHOLE)
    return (sides[0], sides[1]) if sides is not None and is_modest(*sides) else None


def resize(size: Any, resample: Any) -> Resize | None:
    filter = Image.Resampling.BICUBIC if resample is None else resample
    sides = size_of(size)
    return Resize(sides, int(filter)) if sides and _is_in(filter, _RESIZE_FILTERS) else None


def resize_box(source: Size, whole: Resize, box: Any) -> Operation | None:
    if type(box) not in (tuple, list) or len(box) != 4:
        return None
    if not all(isinstance(each, _REAL) and 0 <= each <= _MAX_SIDE for each in box):
        return None
    left, top, right, bottom = np.array(box, np.float32).tolist()  # Pillow rounds them so.
    width = float(np.float32(right) - np.float32(left))
    height = float(np.float32(bottom) - np.float32(top))
    if right > source[0] or bottom > source[1] or min(width, height) < 1:
        return None
    if (width, height) == whole.size and left.is_integer() and top.is_integer():
        is_exact = right.is_integer() and bottom.is_integer()
        return Crop((int(left), int(top), *whole.size)) if is_exact else None
    if whole.filter == Image.Resampling.NEAREST:
        matrix = width / whole.size[0], 0, left, 0, height / whole.size[1], top
        return Affine(whole.size, matrix, whole.filter)
    if _try_boxes(find_kernel()) is not None:
        return None
    return ResizeBox(whole.size, whole.filter, (left, top, right, bottom))


@Trial
def _try_boxes(kernel: Kernel) -> Unsupported | None:
    """Some releases choose the order of the two passes by the sizes, so these differ much."""
    noise = np.random.default_rng(0)
    for (width, height), size, corners in _TRIAL_BOXES:
        image = Image.frombytes("RGB", (width, height), noise.bytes(width * height * 3))
        operation = ResizeBox(size, Image.Resampling.BICUBIC, corners)
        plan = Plan(image.size, image.mode)
        plan.add(operation)
        pixels = kernel.run(image, plan)
        if pixels is None or as_image(pixels).tobytes() != operation.apply(image).tobytes():
            return Unsupported(f"Pillow {PIL.__version__} resizes a box in another way")
    return None


def paste(canvas: Size, fill: Colour, size: Size, box: Any) -> list[Operation] | None:
    """Return what turns an image of this size into a canvas of one colour with that on it."""
    box = (0, 0) if box is None else box
    place = _rounded(box, len(box), (int,)) if type(box) is tuple else None
    if place is None or len(place) not in (2, 4):
        return None
    left, top = place[:2]
    if place[2:] not in ([], [left + size[0], top + size[1]]):
        return None
    if fill == BLACK:
        return [Crop((-left, -top, *canvas))]
    margins = left, top, canvas[0] - left - size[0], canvas[1] - top - size[1]
    before, above, after, below = (max(-margin, 0) for margin in margins)
    seen = size[0] - before - after, size[1] - above - below
    if min(seen) < 1:
        return None
    left, top, right, bottom = (max(margin, 0) for margin in margins)
    return [Crop((before, above, *seen)), Pad((left, top, right, bottom), "constant", fill)]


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
    fill = colour(fillcolor, mode)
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


def colour(given: Any, mode: str) -> Colour | None:
    if mode not in ("L", "RGB"):
        return None
    if given is None or _is_in(given, [0]):
        return BLACK
    if type(given) is str:
        with suppress(ValueError):
            given = ImageColor.getcolor(given, mode)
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
