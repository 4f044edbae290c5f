"""A whole transform as one pipeline, for the tuned path."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dataloader.core.dataset import Unsupported
from dataloader.integrations.torchvision import stock
from dataloader.integrations.torchvision.steps import FusedPipeline, Step
from dataloader.integrations.torchvision.tensors import CONVERSIONS, GEOMETRY
from dataloader.integrations.torchvision.translate import (
    Refusal,
    has_stock_defaults,
    title_of,
    translate_ending,
    translate_step,
)

CHANGED_DEFAULTS = "torch's default dtype or device has been changed"
_FOLLOWED_BY_MASKS = (*GEOMETRY, "ToTensor", "ToImage", "ToDtype", "Normalize")


def fuse(transform: Any) -> FusedPipeline | Unsupported:
    if stock.name_of(transform) is None:
        name = title_of(transform)
        reason = f"the transform, {name}, is neither a Preprocess nor one of torchvision's own"
        reason = "there is no transform" if transform is None else reason
        return Unsupported(reason, "make the transform a Preprocess or a torchvision Compose")
    if not has_stock_defaults():
        return Unsupported(CHANGED_DEFAULTS)
    flat = stock.flatten(transform)
    steps: list[Step] = []
    for at, each in enumerate(flat):
        if stock.name_of(each) in CONVERSIONS:
            if isinstance(ending := translate_ending(flat[at:]), Refusal):
                return explain(ending, flat)
            return replace(ending, steps=(*steps, *ending.steps))
        if isinstance(step := translate_step(each), Refusal):
            return explain(step, flat)
        steps.append(step)
    return Unsupported("the transform makes no tensor", "end the transform with ToTensor")


def fuse_for_masks(transform: Any) -> FusedPipeline | Unsupported:
    """With any other step, a `target_transform` takes care of the mask, and gets it as an image."""
    for each in stock.flatten(transform):
        if stock.name_of(each) not in (None, *_FOLLOWED_BY_MASKS):
            return Unsupported(f"a mask does not follow a transform with {title_of(each)}")
    return fuse(transform)


def explain(refusal: Refusal, flat: Sequence[Any]) -> Unsupported:
    holds = [any(part is refusal.transform for part in stock.within(each)) for each in flat]
    at = holds.index(True)
    where = "" if flat[at] is refusal.transform else f" in {title_of(flat[at])}"
    title = f"step {at + 1} of the transform, {title_of(refusal.transform)}{where},"
    return Unsupported(f"{title} {refusal.reason}", refusal.remedy)
