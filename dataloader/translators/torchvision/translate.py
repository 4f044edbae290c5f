"""From the libraries' transforms to steps that have passed their trials."""

import copy
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from dataloader.core.trials import LocalTrial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.translator import Ending, Refusal, title_of
from dataloader.pixels.choosing import find_kernel

# Importing these registers the functions that make their steps.
from dataloader.translators.torchvision import (  # noqa: F401
    affine,
    blur,
    colours,
    containers,
    crops,
    policies,
    stock,
    timm,
)
from dataloader.translators.torchvision.registry import STEP_MAKERS
from dataloader.translators.torchvision.steps import Step
from dataloader.translators.torchvision.stock import Unfusable
from dataloader.translators.torchvision.tensors import ON_TENSORS, EndingBuilder
from dataloader.translators.torchvision.trials import (
    Disagrees,
    made_certain,
    require_agreement,
    with_marks,
)

_T = TypeVar("_T")


def translate_step(transform: Any, mode: str) -> Step | Refusal:
    """Translate a transform that makes an image in this mode of another."""
    for each in stock.within(transform):
        refusal = _refuse_unknown(each, STEP_MAKERS)
        if refusal is not None:
            return refusal
        if mode == "L" and stock.brings_colour(each):
            return Refusal(each, "changes the channels of a grey image")
        # torch adds up one channel in another order than three, which a trial may miss.
        if mode == "L" and stock.name_of(each) == "GaussianBlur":
            return Refusal(each, "blurs a grey image")
    return _remembered([transform], _step, mode)


def translate_ending(transforms: Sequence[Any], mode: str) -> Ending | Refusal:
    """Translate a conversion to a tensor, and the transforms after it."""
    for each in transforms:
        refusal = _refuse_unknown(each, (*ON_TENSORS, *STEP_MAKERS))
        if refusal is not None:
            return refusal
    return _remembered(transforms, _ending, mode)


def _refuse_unknown(transform: Any, known: Any) -> Refusal | None:
    name = stock.name_of(transform)
    is_known = name in known
    if is_known and not stock.is_altered(transform):
        if name not in stock.HOLDERS or stock.parts_of(transform) is not None:
            return None
        is_known = False
    remedy = f"replace {title_of(transform)} with steps that can be fused, or apply it to batches"
    return Refusal(transform, "has hooks or patches" if is_known else "cannot be fused", remedy)


def _remembered(
    transforms: Sequence[Any], translate: Callable[[Sequence[Any], str], _T | Refusal], mode: str
) -> _T | Refusal:
    """A loader without workers asks again for each batch."""
    try:
        state = stock.state_of(transforms)
    except Unfusable as error:
        return _refusal(transforms[0], error)
    found: _T | Refusal | Unsupported = _try(
        state, translate, mode, find_kernel(), transforms=transforms
    )
    if isinstance(found, Unsupported):
        return Refusal(transforms[0], f"cannot be fused ({found.reason})")
    if isinstance(found, Refusal):
        return found._replace(transform=_all_parts(transforms)[found.transform])
    return found


@LocalTrial
def _try(
    state: str,
    translate: Callable[[Sequence[Any], str], Any],
    mode: str,
    kernel: Hashable,
    transforms: Sequence[Any],
) -> Any:
    found = translate(transforms, mode)
    if not isinstance(found, Refusal):
        return found
    # The refusal is kept with its transform's place, since the object is the user's.
    place = list(map(id, _all_parts(transforms))).index(id(found.transform))
    return found._replace(transform=place)


def _all_parts(transforms: Sequence[Any]) -> list[Any]:
    return [each for transform in transforms for each in stock.within(transform)]


def _step(transforms: Sequence[Any], mode: str) -> Step | Refusal:
    (transform,) = transforms
    parts = []
    for each in stock.parts_of(transform) or ():
        part = translate_step(each, mode)
        if isinstance(part, Refusal):
            return part
        parts.append(part)
    name = stock.name_of(transform) or ""
    v2 = stock.is_v2(transform)
    translate = STEP_MAKERS[name]
    try:
        for number, (variant,) in enumerate(_variants(transforms)):
            step = translate(variant, v2, *parts)
            if name in stock.CONTAINERS:
                marked, marks = with_marks(variant, len(parts))
                require_agreement([marked], [translate(marked, v2, *marks)], mode)
            # timm's policies have dozens of steps, whose own code heeds their probability.
            elif not (number and isinstance(step, timm.Traced)):
                require_agreement([variant], [step], mode)
    except Exception as error:
        return _refusal(transform, error)
    return step


def _ending(transforms: Sequence[Any], mode: str) -> Ending | Refusal:
    at = 0
    try:
        for variant in _variants(transforms):
            builder = EndingBuilder(mode)
            for at in range(len(variant)):
                builder.add(variant[at])
            ending = builder.finish()
            require_agreement(variant, ending.steps, mode, ending.output)
    except Exception as error:
        return _refusal(transforms[at], error)
    return ending


def _variants(transforms: Sequence[Any]) -> list[Sequence[Any]]:
    """Return copies, which nobody changes and which a worker has not fused in place.

    A step that seldom runs is first tried as one that always does.
    """
    copies = copy.deepcopy(transforms)
    certain = list(map(made_certain, copies))
    differs = any(a is not b for a, b in zip(certain, copies, strict=True))
    return [certain, copies] if differs else [copies]


def _refusal(transform: Any, error: Exception) -> Refusal:
    name = title_of(transform)
    if not isinstance(error, Unfusable):  # Run as written, the transform will raise its own error.
        return Refusal(transform, f"cannot be fused ({error})", f"check the arguments of {name}")
    library = sys.modules[type(transform).__module__.partition(".")[0]]
    release = f"{name} ({library.__name__} {library.__version__})"
    reason, remedy = error.args
    turned_off = release if type(error) is Disagrees else None
    return Refusal(transform, reason, remedy, turned_off)
