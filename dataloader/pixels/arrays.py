"""Images that are held in an array of bytes, in any layout, as the kernel's pixels."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.extension import native
from dataloader.core.memory import memory_at
from dataloader.pixels.images import Pixels


class ImageStack:
    """The axes are images, rows, columns and 1 or 3 channels. No stride is negative."""

    def __init__(
        self, owner: Any, address: int, shape: Sequence[int], strides: Sequence[int]
    ) -> None:
        self.owner = owner
        self._shape = shape[1:]
        self._step, *self._strides = strides
        span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        self._memory = memory_at(address, span)

    @classmethod
    def of(cls, array: NDArray[Any]) -> "ImageStack | None":
        is_image = array.dtype == np.uint8 and array.ndim == 4 and array.shape[3] in (1, 3)
        if not is_image or not array.size or min(array.strides) < 0:
            return None
        return cls(array, array.ctypes.data, array.shape, array.strides)

    def pixels(self, numbers: Iterable[int]) -> list[Pixels]:
        """Copy some images, whose numbers must be from 0 up. Unlike NumPy, this keeps the GIL."""
        offsets = tuple(number * self._step for number in numbers)
        images: list[Pixels] = native.array_pixels(
            Pixels, self._memory, offsets, self._shape, self._strides
        )
        return images
