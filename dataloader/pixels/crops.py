"""Random crops and flips that the C code draws for a whole batch at once."""

from enum import IntEnum
from typing import NamedTuple

from dataloader.core.extension import native
from dataloader.core.sizes import Size
from dataloader.pixels.kernel import PassLayout


class CropKind(IntEnum):
    FLIP = 0
    CROP_V1 = 1
    CROP_V2 = 2
    RESIZED_CROP = 3


class CropStep(NamedTuple):
    """A random crop or flip, as `csrc/random/crops.c` draws it for many images at once."""

    kind: CropKind
    size: Size = (1, 1)
    numbers: tuple[float, float, float, float] = (0, 0, 0, 0)
    filter: int = 0
    coarse: bool = False

    @classmethod
    def flip(cls, probability: float) -> "CropStep":
        return cls(CropKind.FLIP, numbers=(probability, 0, 0, 0))


def draw_crops(
    steps: tuple[CropStep, ...], twister: object, seeds: tuple[int, ...], layouts: list[PassLayout]
) -> list[PassLayout]:
    """A twister has a seed for each layout, or none. Without one, `seeds` is a sample's stream."""
    drawn: list[PassLayout] = native.draw_crops(tuple(layouts), steps, twister, seeds)
    return drawn
