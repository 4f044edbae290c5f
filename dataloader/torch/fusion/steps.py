"""torchvision's geometric transforms, as what they add to a plan. Sizes are (width, height).

A step's `repr` is part of the keys in caches.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from dataloader.torch.fusion.draws import Draws
from dataloader.vision.geometry import Box, Size, centre_corner
from dataloader.vision.plan import Plan

Margins = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True)
class Resize:
    size: Size | int | None  # both sides, or the shorter one
    longest: int | None
    filter: int
    coarse: bool

    def __call__(self, plan: Plan, draws: Draws) -> None:
        size = self.size if isinstance(self.size, tuple) else self._fit(self.size, *plan.size)
        if 0 in size:
            raise ValueError(f"an image of size {plan.size} would be resized to {size}")
        plan.resize(size, self.filter, self.coarse)

    def _fit(self, side: int | None, width: int, height: int) -> Size:
        short, long = sorted((width, height))
        if side is not None:
            short, long = side, int(side * long / short)
        if self.longest is not None and (side is None or long > self.longest):
            short, long = int(self.longest * short / long), self.longest
        return (short, long) if width <= height else (long, short)


@dataclass(frozen=True)
class CenterCrop:
    size: Size

    def __call__(self, plan: Plan, draws: Draws) -> None:
        plan.crop(*centre_corner(plan.size, self.size), *self.size)


@dataclass(frozen=True)
class RandomCrop:
    size: Size
    margins: Margins
    pad_if_needed: bool
    mode: str
    fill: tuple[int, int, int]
    v2: bool  # pads in one go, and draws only for a side with room to spare

    def __call__(self, plan: Plan, draws: Draws) -> None:
        left, top, right, bottom = self.margins
        spare_x = plan.size[0] + left + right - self.size[0]
        spare_y = plan.size[1] + top + bottom - self.size[1]
        if min(spare_x, spare_y) < 0 and not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop needs an image {self.size[0]} wide and {self.size[1]} high, but has "
                f"one {self.size[0] + spare_x} wide and {self.size[1] + spare_y} high"
            )
        more_x, more_y = max(-spare_x, 0), max(-spare_y, 0)
        if self.v2:
            self._pad(plan, (left + more_x, top + more_y, right + more_x, bottom + more_y))
        else:
            for margins in (self.margins, (more_x, 0, more_x, 0), (0, more_y, 0, more_y)):
                self._pad(plan, margins)
        moves = not self.v2 and bool(spare_x or spare_y)
        y = draws.below(abs(spare_y) + 1) if spare_y or moves else 0
        x = draws.below(abs(spare_x) + 1) if spare_x or moves else 0
        plan.crop(x, y, *self.size)

    def _pad(self, plan: Plan, margins: Margins) -> None:
        left, top, right, bottom = margins
        size = plan.size[0] + left + right, plan.size[1] + top + bottom
        if size == plan.size:
            return
        if self.mode == "constant" and not any(self.fill):
            plan.crop(-left, -top, *size)
        else:
            plan.edit(partial(self._padded, margins, size), size)

    def _padded(self, margins: Margins, size: Size, image: Image.Image) -> Image.Image:
        left, top, right, bottom = margins
        if self.mode == "constant":
            canvas = Image.new("RGB", size, self.fill)
            canvas.paste(image, (left, top))
            return canvas
        pixels, mode = np.asarray(image), self.mode
        widths: Any = ((top, bottom), (left, right), (0, 0))[: pixels.ndim]
        return Image.fromarray(np.pad(pixels, widths, mode))  # type: ignore[call-overload]


@dataclass(frozen=True)
class RandomResizedCrop:
    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    log_ratio: tuple[float, float]
    filter: int
    coarse: bool

    def __call__(self, plan: Plan, draws: Draws) -> None:
        plan.crop(*self._box(draws, *plan.size))
        plan.resize(self.size, self.filter, self.coarse)

    def _box(self, draws: Draws, width: int, height: int) -> Box:
        for _ in range(10):
            area = width * height * draws.uniform(*self.scale)
            aspect = draws.exp_uniform(*self.log_ratio)
            w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < w <= width and 0 < h <= height:
                top = draws.below(height - h + 1)
                return draws.below(width - w + 1), top, w, h
        narrowest, widest = sorted(self.ratio)
        w = round(height * widest) if width / height > widest else width
        h = round(width / narrowest) if width / height < narrowest else height
        if not w or not h:
            raise ValueError(f"an image {width} wide and {height} high has no crop of that ratio")
        return (width - w) // 2, (height - h) // 2, w, h


@dataclass(frozen=True)
class RandomFlip:
    probability: float

    def __call__(self, plan: Plan, draws: Draws) -> None:
        if draws.uniform(0.0, 1.0) < self.probability:
            plan.flip()


Step = Resize | CenterCrop | RandomCrop | RandomResizedCrop | RandomFlip
