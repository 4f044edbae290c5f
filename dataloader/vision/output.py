"""The array that an image becomes, and the way to it through Pillow and NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.vision.geometry import Size, View


@dataclass(frozen=True)
class Output:
    size: Size
    filter: Image.Resampling
    channels: str
    mean: tuple[float, ...]  # one for each output channel, like `std`
    std: tuple[float, ...]
    dtype: np.dtype[Any]
    planar: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        (width, height), depth = self.size, len(self.mean)
        return (depth, height, width) if self.planar else (height, width, depth)

    def values(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """The output values of pixels whose last axis is the channel."""
        if self.dtype == np.uint8:
            return pixels
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return ((pixels.astype(np.float32) / 255 - mean) / std).astype(self.dtype, copy=False)

    def render(self, image: Image.Image, view: View) -> NDArray[Any]:
        """The definition of the result, which the C kernel must equal. Takes L or RGB."""
        left, top, width, height = view.box
        x, y = view.corner
        image = image.crop((left, top, left + width, top + height)).resize(view.scaled, self.filter)
        pixels = np.atleast_3d(np.asarray(image))[y : y + self.size[1], x : x + self.size[0]]
        pixels = pixels[:, :: -1 if view.flip else 1, :: -1 if self.channels == "bgr" else 1]
        values = self.values(np.broadcast_to(pixels, (*pixels.shape[:2], len(self.mean))))
        return np.array(values.transpose(2, 0, 1) if self.planar else values, order="C")
