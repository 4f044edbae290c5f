"""`RandomErasing` of torchvision and of timm, as overlays on the finished array."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from dataloader.pixels.plan import Overlay, Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import Draws, float32
from dataloader.translators.torchvision.steps import Step, window

ERASERS = ("RandomErasing", "timm.RandomErasing")


def translate_erasing(transform: Any, depth: int) -> Step:
    """The transform is given a float32 tensor with this many channels."""
    if stock.name_of(transform) == "timm.RandomErasing":
        if transform.device != "cpu":
            raise stock.Unfusable("makes its noise on another device", "give it device='cpu'")
        return _TimmErasing(transform, depth)
    return _Erasing(transform, stock.is_v2(transform), depth)


class _Erasing(Step):
    def __init__(self, transform: Any, v2: bool, depth: int) -> None:
        self._depth = depth
        self._probability = float32(transform.p)
        self._scale = stock.bounds(transform.scale)
        self._log_ratio = stock.log_ratio(transform, v2)
        value = transform.value
        is_noise = value is None if v2 else isinstance(value, str)
        self.generators = frozenset({"torch"} if is_noise else ())
        self._values = None if is_noise else np.array(value, np.float32).reshape(-1, 1, 1)

    def __call__(self, plan: Plan, draws: Draws) -> None:
        width, height = plan.size
        for _ in range(10 if draws.uniform(0.0, 1.0) < self._probability else 0):
            area = width * height * draws.uniform(*self._scale)
            h, w = draws.of_exp_uniform(*self._log_ratio, partial(window, area))
            if h < height and w < width:
                values = self._values
                if values is None:
                    values = torch.empty(self._depth, h, w, dtype=torch.float32).normal_().numpy()
                top = draws.below(height - h + 1)
                plan.overlays.append(Overlay((draws.below(width - w + 1), top, w, h), values))
                return


@dataclass(frozen=True)
class _TimmErasing(Step):
    generators = frozenset({"torch", "random"})
    transform: Any
    depth: int

    def __call__(self, plan: Plan, draws: Draws) -> None:
        draws.bind(self.transform)(_TracedTensor(plan, self.depth))


@dataclass(frozen=True)
class _TracedTensor:
    """It shows which boxes timm's own code assigns to."""

    dtype = torch.float32
    plan: Plan
    depth: int

    def size(self) -> tuple[int, int, int]:
        return self.depth, self.plan.size[1], self.plan.size[0]

    def __setitem__(self, where: tuple[slice, slice, slice], values: torch.Tensor) -> None:
        _, rows, columns = where
        box = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
        self.plan.overlays.append(Overlay(box, values.numpy()))
