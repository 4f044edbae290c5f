"""Images that are held in an array of bytes, in any layout, as the kernel's pixels."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from dataloader.core.extension import native
from dataloader.pixels.images import Pixels


class ImageStack:
    """An array whose axes are images, rows, columns and channels. It has 1 or 3 of the last."""

    def __init__(self, array: NDArray[np.uint8]) -> None:
        self.array = array
        pairs = zip(array.shape, array.strides, strict=True)
        span = 1 + sum((length - 1) * stride for length, stride in pairs)
        self._memory = as_strided(array, (span,), (1,), writeable=False)

    @staticmethod
    def can_hold(array: NDArray[np.generic]) -> bool:
        is_image = array.dtype == np.uint8 and array.ndim == 4 and array.shape[3] in (1, 3)
        return is_image and array.size > 0 and min(array.strides) >= 0

    def pixels(self, numbers: Iterable[int]) -> list[Pixels]:
        """Copy some images, whose numbers must be from 0 up. Unlike NumPy, this keeps the GIL."""
        step, *strides = self.array.strides
        offsets = tuple(number * step for number in numbers)
        shape = self.array.shape[1:]
        images: list[Pixels] = native.array_pixels(Pixels, self._memory, offsets, shape, strides)
        return images
