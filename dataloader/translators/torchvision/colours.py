"""torchvision's transforms of colour and sharpness."""

from dataclasses import dataclass
from typing import Any

from dataloader.fusion.lazy.tracing import traced
from dataloader.pixels.ops import colour
from dataloader.pixels.ops.filters import Sharpness
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import Draws, permutation
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import Always, Maybe, Step

_GREY = colour.Grayscale(keeps_info=False)
_JITTERS = (
    colour.Brightness,
    colour.Contrast,
    colour.Saturation,
    lambda share: colour.Hue(int(share * 255)),
)


@dataclass(frozen=True)
class ColorJitter(Step):
    ranges: tuple[tuple[float, float] | None, ...]  # There is one for each of `_JITTERS`.

    def __call__(self, plan: Plan, draws: Draws) -> None:
        order = permutation(draws, len(_JITTERS))
        drawn = [None if each is None else draws.uniform(*each) for each in self.ranges]
        for place in order:
            factor = drawn[place]
            if factor is not None:
                plan.add(_JITTERS[place](factor))


@translates("ColorJitter")
def _color_jitter(step: Any, v2: bool) -> Step:
    if step.hue is not None and max(map(abs, step.hue)) > 0.5:
        raise ValueError("hue reaches beyond half a turn")
    given = step.brightness, step.contrast, step.saturation, step.hue
    return ColorJitter(tuple(None if each is None else stock.bounds(each) for each in given))


@translates("Grayscale")
def _grayscale(step: Any, v2: bool) -> Step:
    if step.num_output_channels != 3:
        raise stock.Unfusable("makes images of one channel", None)
    return Always(_GREY)


@translates("RandomGrayscale")
def _random_grayscale(step: Any, v2: bool) -> Step:
    return Maybe.of(step, _GREY)


@translates("RandomInvert")
def _random_invert(step: Any, v2: bool) -> Step:
    return Maybe.of(step, *traced(stock.functional(v2).invert))


@translates("RandomPosterize")
def _random_posterize(step: Any, v2: bool) -> Step:
    return Maybe.of(step, *traced(lambda image: stock.functional(v2).posterize(image, step.bits)))


@translates("RandomSolarize")
def _random_solarize(step: Any, v2: bool) -> Step:
    solarize = stock.functional(v2).solarize
    return Maybe.of(step, *traced(lambda image: solarize(image, step.threshold)))


@translates("RandomAdjustSharpness")
def _random_sharpness(step: Any, v2: bool) -> Step:
    return Maybe.of(step, Sharpness(float(step.sharpness_factor)))


@translates("RandomAutocontrast")
def _random_autocontrast(step: Any, v2: bool) -> Step:
    return Maybe.of(step, colour.Autocontrast())


@translates("RandomEqualize")
def _random_equalize(step: Any, v2: bool) -> Step:
    return Maybe.of(step, colour.Equalize())
