"""Operations that take each pixel from another place: turns, padding and the affine family."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.pixels.ops import BLACK, Colour, Effect, Kind, Operation, effect

Margins = tuple[int, int, int, int]  # These are left, top, right and bottom.

# Each says whether rows become columns, and whether the source's columns and rows are reversed.
_TURNS = {
    Image.Transpose.FLIP_LEFT_RIGHT: (False, True, False),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, False, True),
    Image.Transpose.ROTATE_90: (True, True, False),
    Image.Transpose.ROTATE_180: (False, True, True),
    Image.Transpose.ROTATE_270: (True, False, True),
    Image.Transpose.TRANSPOSE: (True, False, False),
    Image.Transpose.TRANSVERSE: (True, True, True),
}
PAD_MODES = ("constant", "edge", "reflect", "symmetric")
_FIXED_POINT_LIMIT = 1 << 15  # Within this many pixels, Pillow finds the nearest one with integers.


def _pick(
    columns: NDArray[Any], rows: NDArray[Any], fill: Colour = BLACK, swaps: bool = False
) -> list[Effect]:
    """Take these columns and rows of the source. One that it does not have gets `fill`."""
    across, down = (rows, columns) if swaps else (columns, rows)
    places = np.concatenate([across, down]).astype(np.int64).tobytes()
    return [Effect("pick", size=(len(across), len(down)), numbers=(swaps,), data=places, fill=fill)]


def _with_room_for(fill: Colour, image: Image.Image) -> tuple[Image.Image, Any]:
    """Return the image in a mode that can show this colour, and the colour in that mode."""
    is_grey = image.mode == "L" and min(fill) == max(fill)
    return (image, fill[0]) if is_grey else (image.convert("RGB"), fill)


@dataclass(frozen=True)
class Transpose(Operation):
    """Any of Pillow's flips and quarter turns. `HorizontalFlip` is faster."""

    kind = Kind.SPATIAL
    method: Image.Transpose

    def apply(self, image: Image.Image) -> Image.Image:
        return image.transpose(self.method)

    def output_size(self, size: Size) -> Size:
        return (size[1], size[0]) if _TURNS[self.method][0] else size

    apply_to_mask = apply


@effect(*map(Transpose, _TURNS))
@functools.lru_cache(16)
def _transpose(transpose: Transpose, size: Size) -> list[Effect]:
    swaps, *reverses = _TURNS[transpose.method]
    columns, rows = (np.arange(n)[:: -1 if r else 1] for n, r in zip(size, reverses, strict=True))
    return _pick(columns, rows, swaps=swaps)


@dataclass(frozen=True)
class Pad(Operation):
    """Padding with `fill`, or "edge", "reflect" or "symmetric" as in `np.pad`.

    For black, a `Crop` that reaches outside is faster.
    """

    kind = Kind.SPATIAL
    keeps_info = False
    margins: Margins
    mode: str
    fill: Colour = BLACK

    @property
    def adds_colour(self) -> bool:
        return min(self.fill) != max(self.fill)

    def apply(self, image: Image.Image) -> Image.Image:
        left, top, right, bottom = self.margins
        if self.mode == "constant":
            image, fill = _with_room_for(self.fill, image)
            canvas = Image.new(image.mode, self.output_size(image.size), fill)
            canvas.paste(image, (left, top))
            return canvas
        pixels = np.asarray(image)
        widths: Any = ((top, bottom), (left, right), (0, 0))[: pixels.ndim]
        return Image.fromarray(np.pad(pixels, widths, self.mode))  # type: ignore[call-overload]

    def output_size(self, size: Size) -> Size:
        left, top, right, bottom = self.margins
        return size[0] + left + right, size[1] + top + bottom

    def apply_to_mask(self, mask: Image.Image) -> Image.Image:
        raise ValueError("a mask cannot follow padding that is not black")


@effect(*(Pad((1, 2, 3, 4), mode, (9, 8, 7)) for mode in PAD_MODES))
@functools.lru_cache(16)
def pad_effects(pad: Pad, size: Size) -> list[Effect] | None:
    def places(length: int, before: int, after: int) -> NDArray[Any]:
        at = np.arange(-before, length + after)
        if pad.mode == "reflect":
            return length - 1 - abs(length - 1 - abs(at))
        if pad.mode == "symmetric":
            return np.where(at < 0, -1 - at, np.minimum(at, 2 * length - 1 - at))
        return at if pad.mode == "constant" else at.clip(0, length - 1)

    left, top, right, bottom = pad.margins
    mirrors_twice = max(left, right) >= size[0] or max(top, bottom) >= size[1]
    if mirrors_twice and pad.mode in ("reflect", "symmetric"):
        return None
    return _pick(places(size[0], left, right), places(size[1], top, bottom), pad.fill)


@dataclass(frozen=True)
class Affine(Operation):
    """A rotation, shear, shift or zoom. The matrix leads from the result to the source."""

    kind = Kind.SPATIAL
    size: Size
    matrix: tuple[float, ...]
    filter: int  # It is nearest, bilinear or bicubic.
    fill: Colour = BLACK

    @property
    def adds_colour(self) -> bool:
        return min(self.fill) != max(self.fill)

    def apply(self, image: Image.Image) -> Image.Image:
        image, fill = _with_room_for(self.fill, image)
        how = Image.Transform.AFFINE
        return image.transform(self.size, how, self.matrix, self.filter, fillcolor=fill)

    def output_size(self, size: Size) -> Size:
        return self.size


_TRIAL_MATRICES = (
    (0.9, 0.3, -2.1, -0.3, 0.9, 4.2),
    (1, 0.1, 0, 0, 1, 0),
    (0.7, 0, 0.3, 0, 1.1, -2),
)


@effect(*(Affine((45, 38), each, f, (9, 8, 7)) for each in _TRIAL_MATRICES for f in (0, 2, 3)))
def _affine(affine: Affine, _: Size) -> list[Effect] | None:
    if affine.filter != Image.Resampling.NEAREST:
        name = Image.Resampling(affine.filter).name.lower()
        return [Effect(name, affine.size, affine.matrix, fill=affine.fill)]
    (width, height) = affine.size
    a, b, c, d, e, f = affine.matrix
    reaches = (abs(x * width) + abs(y * height) + abs(at) for x, y, at in ((a, b, c), (d, e, f)))
    if max(reaches) >= _FIXED_POINT_LIMIT - 1:
        return None
    if b == d == 0:
        return _pick(_walk(c + a / 2, a, width), _walk(f + e / 2, e, height), affine.fill)
    centred = a, b, c + a / 2 + b / 2, d, e, f + d / 2 + e / 2
    units = tuple(math.floor(each * 65536 + 0.5) for each in centred)
    return [Effect("nearest", affine.size, units, fill=affine.fill)]


def _walk(start: float, step: float, count: int) -> NDArray[Any]:
    """This must be a running sum, as a product rounds differently at pixel borders."""
    steps = np.full(count, step, np.float64)
    steps[0] = start
    places: NDArray[Any] = np.floor(steps.cumsum())
    return places
