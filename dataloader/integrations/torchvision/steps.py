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
from typing import Any, TypeVar

import torch

from dataloader.integrations.torchvision.draws import (
    DirectDraws,
    SeededDraws,
    find_rounding,
    float32,
)
from dataloader.sampling.context import current, is_thread
from dataloader.vision.kernel import Form, Output, Plan
from dataloader.vision.ops import Colour, Operation, Size, geometry
from dataloader.vision.ops.geometry import Box
from dataloader.vision.ops.warps import Margins, Pad

_T = TypeVar("_T")


class Step:
    # It draws from these global generators, of "torch", "random" and "numpy", besides `draws`.
    generators: frozenset[str] = frozenset()

    def __call__(self, plan: Plan, draws: "Draws") -> None:
        raise NotImplementedError


class FixedStep(Step):
    """A step that draws nothing, and whose result a cache may keep."""

    @property
    def cache_key(self) -> str:
        raise NotImplementedError

    def add_to(self, plan: Plan) -> None:
        raise NotImplementedError

    def __call__(self, plan: Plan, draws: "Draws") -> None:
        self.add_to(plan)


@dataclass(frozen=True)
class Always(Step):
    operation: Operation

    def __call__(self, plan: Plan, draws: "Draws") -> None:
        plan.add(self.operation)


@dataclass(frozen=True)
class Maybe(Step):
    probability: float
    operations: tuple[Operation, ...]

    @classmethod
    def of(cls, transform: Any, *operations: Operation) -> "Maybe":
        return cls(float32(transform.p), operations)

    def __call__(self, plan: Plan, draws: "Draws") -> None:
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

    def __call__(self, plan: Plan, draws: "Draws") -> None:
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

    def __call__(self, plan: Plan, draws: "Draws") -> None:
        plan.add(geometry.Crop(self._box(draws, *plan.size)))
        plan.add(geometry.Resize(self.size, self.filter, self.coarse))

    def _box(self, draws: "Draws", width: int, height: int) -> Box:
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


def _uniform(count: int, generator: torch.Generator, low: float, high: float) -> Any:
    empty = torch.empty(count, dtype=torch.float32, device="cpu")
    return empty.uniform_(low, high, generator=generator)


def _exp_uniform(count: int, generator: torch.Generator, low: float, high: float) -> Any:
    """torchvision takes this `exp` in float32, which `math.exp` would round differently."""
    return _uniform(count, generator, low, high).exp()


def _words(count: int, generator: torch.Generator) -> Any:
    """Draw the generator's own 32-bit words, of which a 64-bit number takes two."""
    pairs = torch.empty(count // 2, dtype=torch.int64, device="cpu")
    halves = pairs.random_(-(2**63), None, generator=generator).numpy()
    return (halves[:, None] >> [32, 0]).ravel() & 0xFFFFFFFF


class PagedDraws:
    """Draws the same numbers from a private generator, without handing over the GIL for each.

    Any draw takes one word. So torch turns a page of words into each kind of number that is
    asked for, and a draw takes the next place in its kind's column.
    """

    def __init__(self, seed: int, page: int = 2048) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._start = self._generator.get_state()
        self._page, self._used = page, 0
        self._columns: dict[tuple[Any, ...], list[Any]] = {}

    def uniform(self, low: float, high: float) -> float:
        return float(self._take(_uniform, low, high))

    def of_exp_uniform(self, low: float, high: float, use: Callable[[float], _T]) -> _T:
        return use(self._take(_exp_uniform, low, high))

    def below(self, count: int) -> int:
        return int(self._take(_words)) % count

    def _take(self, *kind: Any) -> Any:
        if self._used == self._page:  # The last column has left the generator at the page's end.
            self._start, self._used, self._columns = self._generator.get_state(), 0, {}
        if (column := self._columns.get(kind)) is None:
            draw: Callable[..., Any] = kind[0]
            self._generator.set_state(self._start)
            column = self._columns[kind] = draw(self._page, self._generator, *kind[1:]).tolist()
        self._used += 1
        return column[self._used - 1]


Draws = DirectDraws | PagedDraws | SeededDraws


class _Thread(threading.local):
    def __init__(self) -> None:
        self.generator = torch.Generator()
        self.private, self.shared = DirectDraws(self.generator), DirectDraws()
        self.paged: PagedDraws | None = None
        self.seeded: SeededDraws | None = None


_thread = _Thread()


def global_draws() -> DirectDraws:
    return _thread.shared


def current_draws() -> Draws:
    """Choose the generator for the sample that is being loaded."""
    context, info = current.context, current.worker
    if context is not None and context.seeded and context.seed_globals is None:
        if (fused := find_rounding()) is not None:
            _thread.seeded = _thread.seeded or SeededDraws(fused)
            return _thread.seeded.seed(context.seed())
        _thread.generator.manual_seed(context.seed())
        return _thread.private
    if info is None or not is_thread(info):
        return _thread.shared
    # A worker thread has one generator for life, seeded as torch would seed a process.
    if _thread.paged is None:
        _thread.paged = PagedDraws(info.seed)
    return _thread.paged


def permutation(draws: Draws, count: int) -> list[int]:
    """Draw what `torch.randperm` does."""
    order = list(range(count))
    for at in range(count - 1):
        other = at + draws.below(count - at)
        order[at], order[other] = order[other], order[at]
    return order
