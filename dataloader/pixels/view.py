"""The one pass over an image that a run of crops, resizes and flips folds into."""

import struct
from typing import NamedTuple

from PIL import Image

from dataloader.core.sizes import Size

Box = tuple[int, int, int, int]  # This is left, top, width and height.


class View(NamedTuple):
    """One pass: cut out `box`, resize it to `scaled`, keep `size` from `corner` on, and flip.

    What is kept may reach outside the resized image, and is black there.
    """

    box: Box
    scaled: Size
    corner: tuple[int, int]
    size: Size
    flip: bool = False
    filter: int = Image.Resampling.NEAREST
    coarse: bool = False
    # The resize stretches just this part of the box: a start and a length across, and both down.
    # A length of 0 stands for the whole side.
    ranges: tuple[float, float, float, float] | None = None

    @classmethod
    def whole(cls, size: Size) -> "View":
        return cls((0, 0, *size), size, (0, 0), size)

    def as_bytes(self) -> bytes:
        """Return it as the C code holds it."""
        places = (*self.box, *self.scaled, *self.corner, *self.size)
        ranges = self.ranges or (0, 0, 0, 0)
        return struct.pack("13i4f", *places, self.flip, self.filter, self.coarse, *ranges)

    @property
    def resizes(self) -> bool:
        return self.box[2:] != self.scaled or self.ranges is not None

    @property
    def keeps_all(self) -> bool:
        return self.corner == (0, 0) and self.size == self.scaled
