"""torchvision's random rotations and affine maps. Its own functions work out the matrices."""

from dataclasses import dataclass
from typing import Any

from dataloader.fusion.lazy.tracing import tracer
from dataloader.pixels.ops import Colour
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import Draws
from dataloader.translators.torchvision.registry import translates
from dataloader.translators.torchvision.steps import Step


@dataclass(frozen=True)
class _Warp(Step):
    transform: Any
    v2: bool
    fill: Colour

    def apply(self, plan: Plan, function: str, **drawn: Any) -> None:
        how = {"interpolation": self.transform.interpolation, "center": self.transform.center}
        getattr(stock.functional(self.v2), function)(tracer(plan), fill=self.fill, **how, **drawn)


class RandomRotation(_Warp):
    def __call__(self, plan: Plan, draws: Draws) -> None:
        angle = draws.uniform(*stock.bounds(self.transform.degrees))
        self.apply(plan, "rotate", angle=angle, expand=self.transform.expand)


class RandomAffine(_Warp):
    def __call__(self, plan: Plan, draws: Draws) -> None:
        given = self.transform
        shift = [0, 0]
        shear = [0.0, 0.0]
        angle = draws.uniform(*stock.bounds(given.degrees))
        for axis in () if given.translate is None else (0, 1):
            most = float(given.translate[axis] * plan.size[axis])
            shift[axis] = round(draws.uniform(-most, most))
        scale = 1.0 if given.scale is None else draws.uniform(*stock.bounds(given.scale))
        for axis in range(0 if given.shear is None else len(given.shear) // 2):
            shear[axis] = draws.uniform(*stock.bounds(given.shear[2 * axis : 2 * axis + 2]))
        self.apply(plan, "affine", angle=angle, translate=shift, scale=scale, shear=shear)


@translates("RandomRotation")
def _random_rotation(step: Any, v2: bool) -> Step:
    return RandomRotation(step, v2, stock.fill_of(step, v2))


@translates("RandomAffine")
def _random_affine(step: Any, v2: bool) -> Step:
    return RandomAffine(step, v2, stock.fill_of(step, v2))
