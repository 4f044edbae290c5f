"""What `timm.data.create_transform` puts among torchvision's transforms.

timm draws from `random` and NumPy, so its own code makes the draws wherever it can.
"""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

from PIL import Image

from dataloader.core.sizes import Size
from dataloader.fusion.lazy.image import record
from dataloader.fusion.lazy.tracing import tracer
from dataloader.pixels.ops import Colour, Kind, Operation, colour, geometry
from dataloader.pixels.ops.filters import Sharpness
from dataloader.pixels.ops.warps import Pad
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.containers import Choice
from dataloader.translators.torchvision.draws import Draws
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import Step, add_padding

# These functions read the pixels, so they cannot be traced.
_ENHANCERS: dict[str, Callable[..., Operation]] = {
    "brightness": colour.Brightness,
    "color": colour.Saturation,
    "contrast": colour.Contrast,
    "sharpness": Sharpness,
    "desaturate": lambda share: colour.Saturation(min(max(1.0 - share, 0.0), 1.0)),
    "auto_contrast": colour.Autocontrast,
    "equalize": colour.Equalize,
}


@dataclass(frozen=True)
class Traced(Step):
    """timm's own code, which makes its own draws and calls only what a lazy image records."""

    generators = frozenset({"random"})
    transform: Callable[[Any], Any]

    def __call__(self, plan: Plan, draws: Draws) -> None:
        draws.bind(self.transform)(tracer(plan))


@dataclass(frozen=True)
class _ResizedNothing(Operation):
    """timm may crop no pixel at all from a tiny image. Pillow decides what becomes of that."""

    kind = Kind.SPATIAL
    crop: geometry.Crop
    resize: geometry.Resize

    def apply(self, image: Image.Image) -> Image.Image:
        return self.resize.apply(self.crop.apply(image))

    def output_size(self, size: Size) -> Size:
        return self.resize.size


@translates("timm.RandomResizedCropAndInterpolation")
class _RandomResizedCrop(Step):
    generators = frozenset({"random"})

    def __init__(self, transform: Any, v2: bool) -> None:
        if len(transform.size) != 2:
            raise ValueError("its size is no pair")
        self._transform = transform
        self._size = stock.size(transform.size)
        how = transform.interpolation
        self._draws_filter = isinstance(how, tuple | list)
        self._filters = [stock.filter_of(each) for each in (how if self._draws_filter else [how])]

    def __call__(self, plan: Plan, draws: Draws) -> None:
        given = draws.bind(self._transform)
        top, left, height, width = given.get_params(tracer(plan), given.scale, given.ratio)
        filter = draws.random.choice(self._filters) if self._draws_filter else self._filters[0]
        both = geometry.Crop((left, top, width, height)), geometry.Resize(self._size, filter)
        plan.extend(both if width and height else [_ResizedNothing(*both)])


@translates("timm.ResizeKeepRatio")
def _resize_keep_ratio(transform: Any, v2: bool) -> Step:
    return Traced(transform)


@dataclass(frozen=True)
class _CenterCropOrPad(Step):
    size: Size
    mode: str
    fill: Colour

    def __call__(self, plan: Plan, draws: Draws) -> None:
        x, y = (max(wanted - have, 0) for wanted, have in zip(self.size, plan.size, strict=True))
        if x or y:
            add_padding(plan, Pad((x // 2, y // 2, x - x // 2, y - y // 2), self.mode, self.fill))
        plan.add(geometry.Crop(geometry.centre_box(plan.size, self.size)))


@translates("timm.CenterCropOrPad")
def _center_crop_or_pad(transform: Any, v2: bool) -> Step:
    fill = stock.colour(transform.fill)
    return _CenterCropOrPad(stock.size(transform.size), stock.padding_mode(transform), fill)


@translates("timm.AugmentOp")
def _augment_op(transform: Any, v2: bool) -> Step:
    home = sys.modules[type(transform).__module__]
    own = copy.copy(transform)
    # With a function of the user's, even the draws that a trial makes might do harm.
    for function in filter(None, (own.aug_fn, own.level_fn)):
        inner = function.func if type(function) is partial else function
        if getattr(inner, "__globals__", None) is not vars(home):
            raise stock.Unfusable("has a function of its own", None)
    enhancer = _ENHANCERS.get(getattr(own.aug_fn, "__name__", ""))
    if enhancer is not None:
        own.aug_fn = partial(_enhance, enhancer)
    return Traced(own)


def _enhance(make: Callable[..., Operation], image: Any, *factor: float, **_: Any) -> Any:
    return record(image, make(*factor))


@translates("timm.RandAugment")
def _rand_augment(transform: Any, v2: bool, *steps: Step) -> Step:
    count = transform.num_layers
    weights = transform.choice_weights

    def choose(draws: Draws) -> list[int]:
        places = draws.numpy.choice(len(steps), count, replace=weights is None, p=weights)
        return cast(list[int], places.tolist())

    return Choice(steps, choose, "numpy")


@translates("timm.AutoAugment")
def _auto_augment(transform: Any, v2: bool, *steps: Step) -> Step:
    starts = accumulate(map(len, transform.policy), initial=0)
    policies = [range(start, end) for start, end in pairwise(starts)]
    return Choice(steps, lambda draws: draws.random.choice(policies), "random")
