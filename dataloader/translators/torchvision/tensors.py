"""The end of a transform: its conversion to a tensor, and what it does to that.

Steps that change values run on an image of the 256 levels, which gives a table.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from dataloader.fusion.translator import Ending
from dataloader.pixels.output import Form, Output
from dataloader.translators.torchvision import steps, stock
from dataloader.translators.torchvision.erasing import ERASERS, translate_erasing
from dataloader.translators.torchvision.registry import STEP_MAKERS
from dataloader.translators.torchvision.steps import Step
from dataloader.translators.torchvision.stock import Unfusable

GEOMETRY = ("Resize", "CenterCrop", "RandomCrop", "RandomResizedCrop", "RandomHorizontalFlip")
CONVERSIONS = ("ToTensor", "ToImage", "PILToTensor", "timm.MaybeToTensor", "timm.MaybePILToTensor")
VALUES = (*CONVERSIONS, "ToDtype", "ConvertImageDtype", "Normalize", "ToPureTensor")
ON_TENSORS = (*VALUES, *GEOMETRY, *ERASERS)
_DTYPES = (torch.uint8, torch.float16, torch.float32)


class EndingBuilder:
    """Add a conversion and the transforms after it, one by one, and then `finish`."""

    def __init__(self, mode: str) -> None:
        self._depth = len(mode)
        self._levels: Any = Image.frombytes("L", (256, 1), bytes(range(256))).convert(mode)
        self._steps: list[Step] = []
        self._mean = [0.0]
        self._std = [1.0]
        self._has_moved = self._has_erased = False

    def add(self, transform: Any) -> None:
        name = stock.name_of(transform)
        if name not in ON_TENSORS:
            cure = f"move {type(transform).__name__} before ToTensor or ToImage"
            raise Unfusable("works on a tensor", cure)
        if self._has_erased and name not in ("ToPureTensor", *ERASERS):
            raise Unfusable("comes after RandomErasing", "end the transform with RandomErasing")
        if name in GEOMETRY:
            self._steps.append(self._geometry(transform, name))
            self._has_moved = True
        elif name in ERASERS:
            if self._levels.dtype != torch.float32:
                raise Unfusable(f"works on {self._levels.dtype}", "make float32 images before it")
            self._steps.append(translate_erasing(transform, self._depth))
            self._has_erased = True
        elif isinstance(getattr(transform, "dtype", None), dict):
            raise Unfusable("has a dtype for each type", "give ToDtype a single dtype")
        else:
            self._levels = transform(self._levels)
            if name == "Normalize":
                self._mean = transform.mean
                self._std = transform.std

    def finish(self) -> Ending:
        levels = self._levels
        if levels.dtype not in _DTYPES or levels.shape != (self._depth, 1, 256):
            reason = f"makes {levels.dtype} images"
            raise Unfusable(reason, "make float32, float16 or uint8 images")
        table = levels.numpy()
        mean = _for_each(self._mean, self._depth)
        output = Output(table.tobytes(), table.dtype, mean, _for_each(self._std, self._depth))
        # Sums round by a tensor's order in memory. `ToImage` and `PILToTensor` leave the channels
        # last, and after a crop or resize of the tensor the order depends on the draws.
        planar = levels.stride(0) != 1
        form = Form(replace(output, planar=planar), partial(_as_tensor, type(levels), planar))
        return Ending(tuple(self._steps), output, None if self._has_moved else form)

    def _geometry(self, transform: Any, name: str) -> Step:
        v2 = stock.is_v2(transform)
        levels = self._levels
        step = STEP_MAKERS[name](transform, v2)
        cure = f"move {name} before ToTensor or ToImage"
        if isinstance(step, steps.FixedResize | steps.RandomResizedCrop):
            is_unchanged = levels.dtype == torch.uint8 and (levels == torch.arange(256)).all()
            if not (v2 and step.filter and transform.antialias and is_unchanged):
                raise Unfusable("resizes a tensor", cure)
            return replace(step, coarse=True)
        pads = isinstance(step, steps.CenterCrop)
        is_black = not levels[:, 0, 0].any()
        if isinstance(step, steps.RandomCrop):
            pads = step.pad_if_needed or any(step.margins)
            is_black &= step.mode == "constant" and not any(step.fill)
        if pads and not is_black:
            raise Unfusable("may pad a tensor", cure)
        return step


def _as_tensor(kind: type[torch.Tensor], planar: bool, array: NDArray[Any]) -> torch.Tensor:
    tensor = torch.from_numpy(array if planar else array.transpose(2, 0, 1))
    return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def _for_each(values: Any, depth: int) -> tuple[float, ...]:
    return tuple(np.resize(np.asarray(values, np.float32), depth).tolist())
