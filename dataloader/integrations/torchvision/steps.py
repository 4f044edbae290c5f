"""A step is our form of one transform. It draws that transform's numbers, and adds operations.

This file has all that a batch of crops, resizes and flips runs. Other steps are beside their
translators.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from dataloader.integrations.torchvision.draws import (
    DirectDraws,
    Draws,
    PrivateDraws,
    float32,
    private_draws,
)
from dataloader.sampling.context import SampleContext, current, is_thread
from dataloader.vision.kernel import CropKind, CropStep, Form, Layout, Output, draw_crops
from dataloader.vision.ops import Colour, Operation, Size, geometry
from dataloader.vision.ops.geometry import Box
from dataloader.vision.ops.warps import Margins, Pad
from dataloader.vision.plan import Plan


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
        if size != plan.size:  # Otherwise torchvision returns the image itself.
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
        more_x, more_y = max(-spare_x, 0), max(-spare_y, 0)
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
        return CropStep(CropKind.RESIZED_CROP, self.size, ranges, self.filter, self.coarse)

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
class FusedPipeline:
    steps: tuple[Step, ...]
    output: Output
    form: Form | None
    draft = None

    @cached_property
    def _fixed(self) -> tuple[FixedStep, ...]:
        """These come before the first step of another kind."""
        found: Any = takewhile(lambda step: isinstance(step, FixedStep), self.steps)
        return tuple(found)

    @cached_property
    def uses_globals(self) -> bool:
        return any(step.generators for step in self.steps)

    @property
    def cache_key(self) -> str:
        return ";".join(step.cache_key for step in self._fixed)

    @property
    def is_random(self) -> bool:
        return len(self._fixed) < len(self.steps)

    def apply_fixed(self, plan: Plan) -> None:
        for step in self._fixed:
            step.add_to(plan)

    def apply_random(self, plan: Plan) -> None:
        draws: Draws | None = None
        for step in self.steps[len(self._fixed) :]:
            step(plan, draws := draws or current_draws())

    @cached_property
    def _in_c(self) -> tuple[CropStep, ...]:
        """These are the random steps, or none if the C code lacks one of them."""
        steps = [step.in_c for step in self.steps[len(self._fixed) :]]
        return () if None in steps else tuple(filter(None, steps))

    def draws_in_c(self, context: SampleContext) -> Callable[[list[Layout]], list[Layout]] | None:
        if not self._in_c or not isinstance(draws := current_draws(), PrivateDraws):
            return None

        def draw(layouts: list[Layout]) -> list[Layout]:
            seeds = context.seeds(len(layouts)) if context.seeded else ()
            return draw_crops(self._in_c, draws.twister, seeds, layouts)

        return draw


class _Thread(threading.local):
    def __init__(self) -> None:
        self.shared = DirectDraws()
        self.for_sample: Draws | None = None
        self.for_life: Draws | None = None


_thread = _Thread()


def global_draws() -> DirectDraws:
    return _thread.shared


def current_draws() -> Draws:
    """Choose the generator for the sample that is being loaded."""
    context, info = current.context, current.worker
    if context is not None and context.seeded and context.seed_globals is None:
        draws = _thread.for_sample = _thread.for_sample or private_draws(0)
        draws.seed(context.seed())
        return draws
    if info is None or not is_thread(info):
        return _thread.shared
    # A worker thread has one generator for life, seeded as torch would seed a process.
    if _thread.for_life is None:
        _thread.for_life = private_draws(info.seed)
    return _thread.for_life


def permutation(draws: Draws, count: int) -> list[int]:
    """Draw what `torch.randperm` does."""
    order = list(range(count))
    for at in range(count - 1):
        other = at + draws.below(count - at)
        order[at], order[other] = order[other], order[at]
    return order
