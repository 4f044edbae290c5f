"""A whole transform as one pipeline, for the tuned path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import torch

from dataloader.core.context import SampleContext
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.driver import flatten, translate_whole
from dataloader.fusion.translator import title_of
from dataloader.pixels.crops import CropStep, draw_crops
from dataloader.pixels.kernel import PassLayout
from dataloader.pixels.output import Form, Output
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.draws import (
    PrivateDraws,
    current_draws,
    drawing_for,
    global_draws,
    try_following,
)
from dataloader.translators.torchvision.steps import FixedStep, Step
from dataloader.translators.torchvision.tensors import GEOMETRY
from dataloader.translators.torchvision.translator import TRANSLATOR, TorchvisionTranslator

_FOLLOWED_BY_MASKS = (*GEOMETRY, "ToTensor", "ToImage", "ToDtype", "Normalize")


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
        if self.is_random:
            draws = current_draws()
            for step in self.steps[len(self._fixed) :]:
                step(plan, draws)

    @cached_property
    def _in_c(self) -> tuple[CropStep, ...]:
        """These are the random steps, or none if the C code lacks one of them."""
        steps = [step.in_c for step in self.steps[len(self._fixed) :]]
        return () if None in steps else tuple(filter(None, steps))

    def draws_in_c(
        self, context: SampleContext
    ) -> Callable[[list[PassLayout]], list[PassLayout]] | None:
        if not self._in_c:
            return None
        draws = current_draws()
        if not isinstance(draws, PrivateDraws):
            # With `seed`, each sample seeds the global generator anew.
            is_one_stream = draws is global_draws() and context.seed_globals is None
            return self._draw_for_global_generator if is_one_stream else None

        def draw(layouts: list[PassLayout]) -> list[PassLayout]:
            seeds = context.seeds(len(layouts)) if context.seeded else ()
            return draw_crops(self._in_c, draws.twister, seeds, layouts)

        return draw

    def _draw_for_global_generator(self, layouts: list[PassLayout]) -> list[PassLayout]:
        rounding = try_following()
        if isinstance(rounding, Unsupported):
            return []
        with drawing_for(torch.default_generator, rounding) as twister:
            return draw_crops(self._in_c, twister, (), layouts)


def as_pipeline(transform: Any, mode: str = "RGB") -> FusedPipeline | Unsupported:
    remedy = "make the transform a Preprocess or a torchvision Compose"
    if transform is None:
        return Unsupported("there is no transform", remedy)
    if stock.name_of(transform) is None:
        name = title_of(transform)
        reason = f"the transform, {name}, is neither a Preprocess nor one of torchvision's own"
        return Unsupported(reason, remedy)
    whole = translate_whole(transform, TorchvisionTranslator(mode))
    if isinstance(whole, Unsupported):
        return whole
    return FusedPipeline(steps=whole.steps, output=whole.output, form=whole.form)


def as_pipeline_for_masks(transform: Any) -> FusedPipeline | Unsupported:
    """With any other step, a `target_transform` takes care of the mask, and gets it as an image."""
    for each in flatten(transform, TRANSLATOR):
        if stock.name_of(each) not in (None, *_FOLLOWED_BY_MASKS):
            return Unsupported(f"a mask does not follow a transform with {title_of(each)}")
    return as_pipeline(transform)
