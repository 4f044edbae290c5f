"""The steps of torchvision's crops, resizes, flips and padding, from their arguments."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from dataloader.pixels.ops import geometry
from dataloader.pixels.ops.warps import Margins, Pad, Transpose
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import Draws
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import (
    CenterCrop,
    FixedResize,
    Maybe,
    RandomCrop,
    RandomResizedCrop,
    Step,
    add_padding,
)


@dataclass(frozen=True)
class Padding(Step):
    pad: Pad

    def __call__(self, plan: Plan, draws: Draws) -> None:
        add_padding(plan, self.pad)


@translates("Resize")
def _resize(step: Any, v2: bool) -> Step:
    sides = () if step.size is None else stock.integers(step.size)
    size = stock.size(sides) if len(sides) > 1 else next(iter(sides), None)
    longest = None if step.max_size is None else stock.integers(step.max_size)[0]
    return FixedResize(size, longest, stock.filter_of(step.interpolation))


@translates("CenterCrop")
def _center_crop(step: Any, v2: bool) -> Step:
    return CenterCrop(stock.size(step.size))


@translates("RandomCrop")
def _random_crop(step: Any, v2: bool) -> Step:
    left, top, right, bottom = _margins(0 if step.padding is None else step.padding)
    if v2 and step.padding is not None and len(step.padding) == 4:
        top, right = right, top  # v2 keeps them as left, right, top and bottom.
    return RandomCrop(
        size=stock.size(step.size),
        margins=(left, top, right, bottom),
        pad_if_needed=bool(step.pad_if_needed),
        mode=stock.padding_mode(step),
        fill=stock.fill_of(step, v2),
        v2=v2,
    )


@translates("RandomResizedCrop")
def _random_resized_crop(step: Any, v2: bool) -> Step:
    return RandomResizedCrop(
        size=stock.size(step.size),
        scale=stock.bounds(step.scale),
        ratio=stock.bounds(step.ratio),
        log_ratio=stock.log_ratio(step, v2),
        filter=stock.filter_of(step.interpolation),
    )


@translates("RandomHorizontalFlip")
def _horizontal_flip(step: Any, v2: bool) -> Step:
    return Maybe.of(step, geometry.HorizontalFlip())


@translates("RandomVerticalFlip")
def _vertical_flip(step: Any, v2: bool) -> Step:
    return Maybe.of(step, Transpose(Image.Transpose.FLIP_TOP_BOTTOM))


@translates("Pad")
def _pad(step: Any, v2: bool) -> Step:
    return Padding(Pad(_margins(step.padding), stock.padding_mode(step), stock.fill_of(step, v2)))


def _margins(padding: Any) -> Margins:
    given = stock.integers(padding, least=0)
    left, top, right, bottom = given * (4 // len(given))
    return left, top, right, bottom
