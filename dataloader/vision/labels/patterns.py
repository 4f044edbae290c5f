"""Test patterns, and judging whether two pictures of one lie on each other.

A pattern is random cells of two levels. Whatever a transform does to colours, a part of its result
correlates best with the same part of the pattern, unless the transform has moved it.
"""

import functools
import math
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Plane = NDArray[Any]  # This is one channel of a picture.
Shape = tuple[int, int]  # This is (height, width).

_MOST_IDS = 256
_PERIOD = 257  # The cells repeat after this many.
_GREYS = (40, 170)  # They stay apart when they are solarized or posterized.
# A picture is cut into nine tiles with this many cells along a side, or else is one tile.
_LEAST_CELLS = 6
_TILE_CELLS = 12


class Verdict(Enum):
    IN_PLACE = auto()
    MOVED = auto()  # Parts of the pattern were found in other places.
    UNCLEAR = auto()  # It was mirrored, turned or scaled, or perhaps only blurred.


@functools.cache
def _cells(seed: int) -> NDArray[np.bool_]:
    return np.random.default_rng(seed).random((_PERIOD, _PERIOD)) < 0.5


def pattern(shape: Shape, cell: tuple[int, int], seed: int) -> NDArray[np.bool_]:
    rows = np.arange(shape[0]) // cell[0] % _PERIOD
    columns = np.arange(shape[1]) // cell[1] % _PERIOD
    return _cells(seed).take(rows, axis=0).take(columns, axis=1)


class Painter(NamedTuple):
    """Makes a pattern into a picture of the same type and size as another."""

    like: Any  # This is a PIL image, an array or a tensor.
    levels: NDArray[Any]
    ids: NDArray[Any] | None = None  # A mask's are copied, since its transform may change them.

    @classmethod
    def of_image(cls, image: Any) -> "Painter":
        if isinstance(image, Image.Image):
            return cls(image, np.array(_GREYS, np.uint8))
        dtype = np.asarray(image[:0]).dtype
        return cls(image, (np.array(_GREYS) / (255 if dtype.kind == "f" else 1)).astype(dtype))

    @classmethod
    def of_mask(cls, mask: Any) -> "Painter":
        """The user's code may know only the ids that masks really have."""
        ids = np.asarray(mask).copy()
        return cls(mask, np.array([ids.min(), ids.max()], ids.dtype), ids)

    def with_other_ids(self) -> Iterator["Painter"]:
        """Pair a mask's lowest id with each of the others."""
        others = np.unique(self.levels if self.ids is None else self.ids)[1:]
        for other in others[:: len(others) // _MOST_IDS + 1]:
            yield self._replace(levels=np.array([self.levels[0], other]))

    @property
    def is_flat(self) -> bool:
        return bool(self.levels[0] == self.levels[1])

    def paint(self, cells: NDArray[np.bool_]) -> Any:
        plane = self.levels[cells.view(np.uint8)]
        if isinstance(self.like, Image.Image):
            return Image.fromarray(plane).convert(self.like.mode)
        shape = tuple(self.like.shape)
        plane = plane[..., None] if _has_channels_last(shape) else plane
        array = np.broadcast_to(plane, shape).copy()
        return self.like.new_tensor(array) if hasattr(self.like, "new_tensor") else array


def shape_of(picture: Any, likely: Shape | None = None) -> Shape | None:
    """Return the size of an image, an array or a tensor, or None for anything else."""
    if isinstance(picture, Image.Image):
        return picture.height, picture.width
    shape = tuple(getattr(picture, "shape", ()))
    if len(shape) < 2 or 0 in shape:
        return None
    height, width = shape[:2] if _has_channels_last(shape, likely) else shape[-2:]
    return height, width


def _has_channels_last(shape: tuple[int, ...], likely: Shape | None = None) -> bool:
    if len(shape) != 3 or shape[1:] == likely:
        return False
    return shape[:2] == likely or shape[2] < shape[0]


def plane_of(picture: Any, likely: Shape) -> Plane | None:
    """Return the channel with the most contrast, or None if this is no picture."""
    if shape_of(picture) is None:
        return None
    if hasattr(picture, "new_tensor"):
        picture = picture.detach().cpu().float()  # NumPy lacks some of torch's types.
    array = np.asarray(picture)
    is_image = isinstance(picture, Image.Image) and array.ndim == 3
    if is_image or _has_channels_last(array.shape, likely):
        array = np.moveaxis(array, 2, 0)
    planes = array.reshape(-1, *array.shape[-2:])
    step = max(min(planes.shape[1:]) // 64, 1)
    spreads = planes[:, ::step, ::step].astype(np.float32).std(axis=(1, 2))
    plane: Plane = planes[spreads.argmax()]
    return plane


def compare(first: Plane, second: Plane, cell: int, slack: int) -> Verdict:
    """The planes are stretched to one size, where `cell` and the allowed shift are in pixels."""
    height, width = np.minimum(first.shape, second.shape).tolist()
    tiles = [_tiles(_stretched(plane, (height, width)), cell) for plane in (first, second)]
    # Of a flat tile, nothing can be said.
    telling = (np.ptp(tiles[0], axis=(1, 2)) > 0) & (np.ptp(tiles[1], axis=(1, 2)) > 0)
    if not telling.any():
        return Verdict.IN_PLACE
    spectra = [np.fft.rfft2(_normalized(each[telling])) for each in tiles]
    tile = tiles[0].shape[1:]
    by_shift = abs(np.fft.irfft2(spectra[0] * spectra[1].conj(), tile))
    near = np.arange(-slack, slack + 1)
    in_place = by_shift[:, near % tile[0]][:, :, near % tile[1]].max(axis=(1, 2))
    anywhere = by_shift.max(axis=(1, 2))
    chance = cell / math.sqrt(tile[0] * tile[1])  # Unrelated tiles correlate by about this much.
    has_moved = (anywhere > np.clip(6 * chance, 0.5, 0.95)) & (in_place < 0.8 * anywhere)
    if has_moved.sum() >= min(len(has_moved), 2):
        return Verdict.MOVED
    has_stayed = in_place > np.clip(4 * chance, 0.3, 0.9)
    return Verdict.IN_PLACE if has_stayed.mean() >= 0.5 else Verdict.UNCLEAR


def moves_a_block(run: Callable[[NDArray[np.bool_]], Plane], shape: Shape) -> bool:
    """Whether code that keeps a picture's size answers to a block somewhere else than at its place.

    Outlines, erosion and distances look nothing like a pattern, but they stay around the block.
    """
    starts = np.multiply(shape, (0.15, 0.6)).astype(int)
    ends = np.maximum(np.multiply(shape, (0.35, 0.8)).astype(int), starts + 1)
    block = np.zeros(shape, np.bool_)
    without = run(block).copy()
    block[starts[0] : ends[0], starts[1] : ends[1]] = True
    changed = np.argwhere(run(block) != without)
    if not len(changed):
        return False
    found_starts = changed.min(axis=0)
    found_ends = changed.max(axis=0) + 1
    is_covered = (found_starts <= starts).all() and (found_ends >= ends).all()
    off_centre = abs(found_starts + found_ends - starts - ends).max() / 2
    return bool(off_centre > 1 and not is_covered)


def finest_cell(shape: Shape) -> int:
    """Cells of one pixel would not bear a resize, but each tile needs enough of them."""
    return 2 if min(shape) >= 2 * 3 * _TILE_CELLS else 1


def coarsest_cell(shape: Shape) -> int:
    """With larger cells, a tile would have so few that they could agree by chance."""
    return min(max(min(shape) // _LEAST_CELLS, 1), 32)


def edge_share(plane: Plane, shape: Shape, cell: int) -> float:
    """Count the edges at this size, as a share of those that a pattern of such cells has."""
    rows = _stretched(plane, shape)[:: max(shape[0] // 64, 1)]
    is_light = rows > rows.mean()
    edges = np.count_nonzero(is_light[:, 1:] != is_light[:, :-1])
    return float(2 * cell * edges / is_light.size)


def _stretched(plane: Plane, shape: Shape) -> Plane:
    if plane.shape == shape:
        return plane
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BOX))


def _tiles(plane: Plane, cell: int) -> NDArray[np.float64]:
    if min(plane.shape) < 3 * _LEAST_CELLS * max(cell, 2):
        return plane[None, :1024, :1024].astype(np.float64)
    spans = []
    for side in plane.shape:
        length = min(side // 3, _TILE_CELLS * cell)
        starts = [(side * middle - 3 * length) // 6 for middle in (1, 3, 5)]
        spans.append([slice(start, start + length) for start in starts])
    return np.array([plane[rows, columns] for rows in spans[0] for columns in spans[1]], np.float64)


def _normalized(tiles: NDArray[np.float64]) -> NDArray[np.float64]:
    centred = tiles - tiles.mean(axis=(1, 2), keepdims=True)
    unit: NDArray[np.float64] = centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True)
    return unit
