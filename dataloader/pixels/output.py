"""The array that an image's final pixels become."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.pixels.plan import Plan


@dataclass(frozen=True)
class Output:
    """The array that an image's final pixels become."""

    table: bytes = field(repr=False)  # It holds each output channel's values of the 256 levels.
    dtype: np.dtype[Any]
    # The kernel computes with these in place of the table, if that gives the table's values.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    planar: bool = True
    bgr: bool = False

    @staticmethod
    @functools.cache
    def of_bytes(depth: int, planar: bool, bgr: bool = False) -> "Output":
        """Return the output that holds the levels themselves."""
        table = bytes(range(256)) * depth
        return Output(table, np.dtype(np.uint8), (0.0,) * depth, (1.0,) * depth, planar, bgr)

    def shape(self, size: Size) -> tuple[int, int, int]:
        (width, height) = size
        depth = len(self.mean)
        return (depth, height, width) if self.planar else (height, width, depth)

    @cached_property
    def for_kernel(self) -> tuple[Any, ...]:
        """The fields as the extension reads them. It takes three means, even for grey."""
        mean = (self.mean * 3)[:3]
        std = (self.std * 3)[:3]
        return len(self.mean), self.bgr, self.planar, self.table, mean, std

    def values(self) -> NDArray[Any]:
        """Return the table, with a row for each channel."""
        return np.frombuffer(self.table, self.dtype).reshape(-1, 256)

    def of_levels(self) -> "Output":
        """Return the output that holds the places in this one's table, and not the values."""
        table = bytes(range(256)) * len(self.mean)
        return replace(self, table=table, dtype=np.dtype(np.uint8))

    def overlays(self, plan: Plan) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
        """Yield each of the plan's overlays as an index into the array, and its values."""
        for (left, top, width, height), values in plan.overlays:
            box = slice(top, top + height), slice(left, left + width)
            yield ((slice(None), *box), values) if self.planar else (box, values.transpose(1, 2, 0))

    def overlay(self, array: NDArray[Any], plan: Plan) -> None:
        for where, values in self.overlays(plan):
            array[where] = values

    def convert(self, image: Image.Image) -> NDArray[Any]:
        """Define the result for an L or RGB image, which the C kernel must equal."""
        pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if self.bgr else 1]
        depth = pixels.shape[2]
        planes = [values.take(pixels[..., c % depth]) for c, values in enumerate(self.values())]
        return np.stack(planes, 0 if self.planar else 2)


class Form(NamedTuple):
    """How a transform returns one image: `wrap` is called on the array that `output` describes."""

    output: Output
    wrap: Callable[[NDArray[Any]], Any] = np.asarray
