"""A step is our form of one transform. It draws that transform's numbers, and adds operations.

This file has the crops, resizes and flips. Other steps are beside the functions that make them.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from dataloader.core.sizes import Size
from dataloader.pixels.crops import CropKind, CropStep
from dataloader.pixels.ops import Colour, Operation, geometry
from dataloader.pixels.ops.warps import Margins, Pad
from dataloader.pixels.plan import Plan
from dataloader.pixels.view import Box
from dataloader.translators.torchvision.draws import (
    Draws,
    float32,
)


class Step:
    # It draws from these global generators, of "torch", "random" and "numpy", besides `draws`.
    generators: frozenset[str] = frozenset()

    @property
    def in_c(self) -> CropStep | None:
        """The same step for the C code, which draws it for many images at once."""
        return None

    def __call__(self, plan: Plan, draws: Draws) -> None:
        raise NotImplementedError


class FixedStep(Step):
    """A step that draws nothing, and whose result a cache may keep."""

    @property
    def cache_key(self) -> str:
        raise NotImplementedError

    def add_to(self, plan: Plan) -> None:
        raise NotImplementedError

    def __call__(self, plan: Plan, draws: Draws) -> None:
        self.add_to(plan)


@dataclass(frozen=True)
class Always(Step):
    operation: Operation

    def __call__(self, plan: Plan, draws: Draws) -> None:
        plan.add(self.operation)


@dataclass(frozen=True)
class Maybe(Step):
    probability: float
    operations: tuple[Operation, ...]

    @classmethod
    def of(cls, transform: Any, *operations: Operation) -> "Maybe":
        return cls(float32(transform.p), operations)

    @property
    def in_c(self) -> CropStep | None:
        is_flip = self.operations == (geometry.HorizontalFlip(),)
        return CropStep.flip(self.probability) if is_flip else None

    def __call__(self, plan: Plan, draws: Draws) -> None:
        if draws.uniform(0.0, 1.0) < self.probability:
            plan.extend(self.operations)


@dataclass(frozen=True)
class FixedResize(FixedStep):
    size: Size | int | None  # This gives both sides, or the shorter one.
    longest: int | None
    filter: int
    coarse: bool = False

    @property
    def cache_key(self) -> str:
        resampling = f"filter={self.filter}, coarse={self.coarse}"
        return f"Resize(size={self.size}, longest={self.longest}, {resampling})"

    def add_to(self, plan: Plan) -> None:
        size = self.size if isinstance(self.size, tuple) else self._fit(self.size, *plan.size)
        if 0 in size:
            raise ValueError(f"an image of size {plan.size} would be resized to {size}")
        if size != plan.size:  # Otherwise torchvision returns the image itself.
            plan.add(geometry.Resize(size, self.filter, self.coarse))

    def _fit(self, side: int | None, width: int, height: int) -> Size:
        short, long = sorted((width, height))
        if side is not None:
            long = int(side * long / short)
            short = side
        if self.longest is not None and (side is None or long > self.longest):
            short = int(self.longest * short / long)
            long = self.longest
        return (short, long) if width <= height else (long, short)


@dataclass(frozen=True)
class CenterCrop(FixedStep):
    size: Size

    @property
    def cache_key(self) -> str:
        return f"CenterCrop(size={self.size})"

    def add_to(self, plan: Plan) -> None:
        box = geometry.centre_box(plan.size, self.size)
        is_inside = self.size[0] <= plan.size[0] and self.size[1] <= plan.size[1]
        plan.add(geometry.Crop(box, keeps_info=is_inside))


@dataclass(frozen=True)
class RandomCrop(Step):
    size: Size
    margins: Margins
    pad_if_needed: bool
    mode: str
    fill: Colour
    v2: bool  # v2 pads in one go, and draws only for a side with room to spare.

    @property
    def in_c(self) -> CropStep | None:
        if any(self.margins) and (self.mode != "constant" or any(self.fill)):
            return None
        return CropStep(CropKind.CROP_V2 if self.v2 else CropKind.CROP_V1, self.size, self.margins)

    def __call__(self, plan: Plan, draws: Draws) -> None:
        left, top, right, bottom = self.margins
        spare_x = plan.size[0] + left + right - self.size[0]
        spare_y = plan.size[1] + top + bottom - self.size[1]
        if min(spare_x, spare_y) < 0 and not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop needs an image {self.size[0]} wide and {self.size[1]} high, but has "
                f"one {self.size[0] + spare_x} wide and {self.size[1] + spare_y} high"
            )
        more_x = max(-spare_x, 0)
        more_y = max(-spare_y, 0)
        rounds = [self.margins, (more_x, 0, more_x, 0), (0, more_y, 0, more_y)]
        if self.v2:
            rounds = [(left + more_x, top + more_y, right + more_x, bottom + more_y)]
        for margins in filter(any, rounds):
            add_padding(plan, Pad(margins, self.mode, self.fill))
        moves = not self.v2 and bool(spare_x or spare_y)
        y = draws.below(abs(spare_y) + 1) if spare_y or moves else 0
        x = draws.below(abs(spare_x) + 1) if spare_x or moves else 0
        if spare_x or spare_y or not self.v2:
            plan.add(geometry.Crop((x, y, *self.size)))


def add_padding(plan: Plan, pad: Pad) -> None:
    if pad.mode == "constant" and not any(pad.fill):
        box = -pad.margins[0], -pad.margins[1], *pad.output_size(plan.size)
        plan.add(geometry.Crop(box, keeps_info=False))
    else:
        plan.add(pad)


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    log_ratio: tuple[float, float]
    filter: int
    coarse: bool = False

    @property
    def in_c(self) -> CropStep:
        ranges = (*self.scale, *self.log_ratio)
        return CropStep(
            kind=CropKind.RESIZED_CROP,
            size=self.size,
            numbers=ranges,
            filter=self.filter,
            coarse=self.coarse,
        )

    def __call__(self, plan: Plan, draws: Draws) -> None:
        plan.add(geometry.Crop(self._box(draws, *plan.size)))
        plan.add(geometry.Resize(self.size, self.filter, self.coarse))

    def _box(self, draws: Draws, width: int, height: int) -> Box:
        for _ in range(10):
            area = width * height * draws.uniform(*self.scale)
            w, h = draws.of_exp_uniform(*self.log_ratio, partial(window, area))
            if 0 < w <= width and 0 < h <= height:
                top = draws.below(height - h + 1)
                return draws.below(width - w + 1), top, w, h
        narrowest, widest = sorted(self.ratio)
        w = round(height * widest) if width / height > widest else width
        h = round(width / narrowest) if width / height < narrowest else height
        if not w or not h:
            raise ValueError(f"an image {width} wide and {height} high has no crop of that ratio")
        return (width - w) // 2, (height - h) // 2, w, h


def window(area: float, aspect: float) -> Size:
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
