"""The array that an image's final pixels become."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.vision.geometry import Size


@dataclass(frozen=True)
class Output:
    table: bytes = field(repr=False)  # for each output channel, the values of the 256 levels
    dtype: np.dtype[Any]
    # One for each channel. The kernel computes with them where that gives the table's values.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    planar: bool = True
    bgr: bool = False

    def shape(self, size: Size) -> tuple[int, int, int]:
        (width, height), depth = size, len(self.mean)
        return (depth, height, width) if self.planar else (height, width, depth)

    def convert(self, image: Image.Image) -> NDArray[Any]:
        """The definition of the result, which the C kernel must equal. Takes L or RGB."""
        pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if self.bgr else 1]
        table = np.frombuffer(self.table, self.dtype).reshape(-1, 256)
        planes = [values.take(pixels[..., c % pixels.shape[2]]) for c, values in enumerate(table)]
        return np.stack(planes, 0 if self.planar else 2)
