"""torchvision's geometric transforms as steps, which draw its numbers and add operations."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch

from dataloader.integrations.torchvision.draws import DirectDraws, SeededDraws, find_rounding
from dataloader.sampling.context import current, is_thread
from dataloader.vision.kernel import Form, Output, Plan
from dataloader.vision.ops import Size, geometry
from dataloader.vision.ops.geometry import Box, Margins

_T = TypeVar("_T")


@dataclass(frozen=True)
class Resize:
    size: Size | int | None  # This gives both sides, or the shorter one.
    longest: int | None
    filter: int
    coarse: bool

    @property
    def cache_key(self) -> str:
        resampling = f"filter={self.filter}, coarse={self.coarse}"
        return f"Resize(size={self.size}, longest={self.longest}, {resampling})"

    def __call__(self, plan: Plan) -> None:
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
class CenterCrop:
    size: Size

    @property
    def cache_key(self) -> str:
        return f"CenterCrop(size={self.size})"

    def __call__(self, plan: Plan) -> None:
        plan.add(geometry.Crop(geometry.centre_box(plan.size, self.size)))


@dataclass(frozen=True)
class RandomCrop:
    size: Size
    margins: Margins
    pad_if_needed: bool
    mode: str
    fill: tuple[int, int, int]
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
        if self.v2:
            self._pad(plan, (left + more_x, top + more_y, right + more_x, bottom + more_y))
        else:
            for margins in (self.margins, (more_x, 0, more_x, 0), (0, more_y, 0, more_y)):
                self._pad(plan, margins)
        moves = not self.v2 and bool(spare_x or spare_y)
        y = draws.below(abs(spare_y) + 1) if spare_y or moves else 0
        x = draws.below(abs(spare_x) + 1) if spare_x or moves else 0
        plan.add(geometry.Crop((x, y, *self.size)))

    def _pad(self, plan: Plan, margins: Margins) -> None:
        pad = geometry.Pad(margins, self.mode, self.fill)
        if (size := pad.output_size(plan.size)) != plan.size:
            is_black = self.mode == "constant" and not any(self.fill)
            plan.add(geometry.Crop((-margins[0], -margins[1], *size)) if is_black else pad)


@dataclass(frozen=True)
class RandomResizedCrop:
    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    log_ratio: tuple[float, float]
    filter: int
    coarse: bool

    def __call__(self, plan: Plan, draws: "Draws") -> None:
        plan.add(geometry.Crop(self._box(draws, *plan.size)))
        plan.add(geometry.Resize(self.size, self.filter, self.coarse))

    def _box(self, draws: "Draws", width: int, height: int) -> Box:
        for _ in range(10):
            area = width * height * draws.uniform(*self.scale)
            w, h = draws.of_exp_uniform(*self.log_ratio, partial(_window, area))
            if 0 < w <= width and 0 < h <= height:
                top = draws.below(height - h + 1)
                return draws.below(width - w + 1), top, w, h
        narrowest, widest = sorted(self.ratio)
        w = round(height * widest) if width / height > widest else width
        h = round(width / narrowest) if width / height < narrowest else height
        if not w or not h:
            raise ValueError(f"an image {width} wide and {height} high has no crop of that ratio")
        return (width - w) // 2, (height - h) // 2, w, h


def _window(area: float, aspect: float) -> Size:
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


@dataclass(frozen=True)
class RandomFlip:
    probability: float

    def __call__(self, plan: Plan, draws: "Draws") -> None:
        if draws.uniform(0.0, 1.0) < self.probability:
            plan.add(geometry.HorizontalFlip())


FixedStep = Resize | CenterCrop
Step = FixedStep | RandomCrop | RandomResizedCrop | RandomFlip


@dataclass(frozen=True)
class FusedPipeline:
    fixed: tuple[FixedStep, ...]  # These come before the first random step.
    rest: tuple[Step, ...]
    output: Output
    form: Form | None

    @property
    def cache_key(self) -> str:
        return ";".join(step.cache_key for step in self.fixed)

    @property
    def is_random(self) -> bool:
        return bool(self.rest)

    def apply_fixed(self, plan: Plan) -> None:
        for step in self.fixed:
            step(plan)

    def apply_random(self, plan: Plan, draws: "Draws | None" = None) -> None:
        for step in self.rest:
            if isinstance(step, FixedStep):
                step(plan)
            else:
                draws = draws or current_draws()
                step(plan, draws)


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
