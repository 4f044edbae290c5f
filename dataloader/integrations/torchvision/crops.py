"""torchvision's crops, resizes, flips and padding."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from PIL import Image

from dataloader.integrations.torchvision import stock
from dataloader.integrations.torchvision.draws import Draws
from dataloader.integrations.torchvision.steps import FixedStep, Maybe, Step, translator
from dataloader.vision.ops import Colour, Size, geometry
from dataloader.vision.ops.geometry import Box
from dataloader.vision.ops.warps import Margins, Pad, Transpose
from dataloader.vision.plan import Plan


@dataclass(frozen=True)
class Resize(FixedStep):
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
        plan.add(geometry.Resize(size, self.filter, self.coarse))

    def _fit(self, side: int | None, width: int, height: int) -> Size:
        short, long = sorted((width, height))
        if side is not None:
            short, long = side, int(side * long / short)
        if self.longest is not None and (side is None or long > self.longest):
            short, long = int(self.longest * short / long), self.longest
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
        rounds = [self.margins, (more_x, 0, more_x, 0), (0, more_y, 0, more_y)]
        if self.v2:
            rounds = [(left + more_x, top + more_y, right + more_x, bottom + more_y)]
        for margins in filter(any, rounds):
            add_padding(plan, Pad(margins, self.mode, self.fill))
        moves = not self.v2 and bool(spare_x or spare_y)
        y = draws.below(abs(spare_y) + 1) if spare_y or moves else 0
        x = draws.below(abs(spare_x) + 1) if spare_x or moves else 0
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


@dataclass(frozen=True)
class Padding(Step):
    pad: Pad

    def __call__(self, plan: Plan, draws: Draws) -> None:
        add_padding(plan, self.pad)


@translator("Resize")
def _resize(step: Any, v2: bool) -> Step:
    sides = () if step.size is None else stock.integers(step.size)
    size = stock.size(sides) if len(sides) > 1 else next(iter(sides), None)
    longest = None if step.max_size is None else stock.integers(step.max_size)[0]
    return Resize(size, longest, stock.filter_of(step.interpolation))


@translator("CenterCrop")
def _center_crop(step: Any, v2: bool) -> Step:
    return CenterCrop(stock.size(step.size))


@translator("RandomCrop")
def _random_crop(step: Any, v2: bool) -> Step:
    left, top, right, bottom = _margins(0 if step.padding is None else step.padding)
    if v2 and step.padding is not None and len(step.padding) == 4:
        top, right = right, top  # v2 keeps them as left, right, top and bottom.
    padding = bool(step.pad_if_needed), stock.padding_mode(step), stock.fill_of(step, v2)
    return RandomCrop(stock.size(step.size), (left, top, right, bottom), *padding, v2)


@translator("RandomResizedCrop")
def _random_resized_crop(step: Any, v2: bool) -> Step:
    logs = step._log_ratio if v2 else torch.log(torch.tensor(step.ratio))
    scale, ratio, logs = map(stock.bounds, (step.scale, step.ratio, logs))
    filter = stock.filter_of(step.interpolation)
    return RandomResizedCrop(stock.size(step.size), scale, ratio, logs, filter)


@translator("RandomHorizontalFlip")
def _horizontal_flip(step: Any, v2: bool) -> Step:
    return Maybe.of(step, geometry.HorizontalFlip())


@translator("RandomVerticalFlip")
def _vertical_flip(step: Any, v2: bool) -> Step:
    return Maybe.of(step, Transpose(Image.Transpose.FLIP_TOP_BOTTOM))


@translator("Pad")
def _pad(step: Any, v2: bool) -> Step:
    return Padding(Pad(_margins(step.padding), stock.padding_mode(step), stock.fill_of(step, v2)))


def _margins(padding: Any) -> Margins:
    given = stock.integers(padding, least=0)
    left, top, right, bottom = given * (4 // len(given))
    return left, top, right, bottom
