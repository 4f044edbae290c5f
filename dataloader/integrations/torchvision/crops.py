"""The translators of torchvision's crops, resizes, flips and padding."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from dataloader.integrations.torchvision import stock
from dataloader.integrations.torchvision.draws import Draws
from dataloader.integrations.torchvision.registry import translator
from dataloader.integrations.torchvision.steps import (
    CenterCrop,
    Maybe,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Step,
    add_padding,
)
from dataloader.vision.ops import geometry
from dataloader.vision.ops.warps import Margins, Pad, Transpose
from dataloader.vision.plan import Plan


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
    logs = stock.log_ratio(step, v2)
    scale, ratio = map(stock.bounds, (step.scale, step.ratio))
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
