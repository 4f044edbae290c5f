"""From the libraries' transforms to steps that have passed their trials."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

# Importing these registers their translators.
from dataloader.integrations.torchvision import (  # noqa: F401
    affine,
    blur,
    colours,
    containers,
    crops,
    policies,
    stock,
    timm,
)
from dataloader.integrations.torchvision.registry import TRANSLATORS
from dataloader.integrations.torchvision.steps import FusedPipeline, Step
from dataloader.integrations.torchvision.stock import Unfusable
from dataloader.integrations.torchvision.tensors import ON_TENSORS, Ending
from dataloader.integrations.torchvision.trials import (
    Disagrees,
    made_certain,
    require_agreement,
    with_marks,
)
from dataloader.vision.trials import find_kernel

_T = TypeVar("_T")
_MOST_KNOWN = 1024


class Refusal(NamedTuple):
    """Why a transform has to run as written."""

    transform: Any
    reason: str  # This continues a sentence that begins with the transform's name.
    remedy: str | None
    turned_off: str | None = None  # If it failed a trial, this names it and its library's release.


# A loader without workers asks again for each batch.
_known: dict[tuple[Any, ...], Any] = {}


def has_stock_defaults() -> bool:
    return torch.get_default_dtype() == torch.float32 and torch.empty(0).is_cpu


def title_of(transform: Any) -> str:
    return str(getattr(transform, "__name__", type(transform).__name__))


def translate_step(transform: Any) -> Step | Refusal:
    """Translate a transform that makes an RGB image of another."""
    for each in stock.within(transform):
        if (refusal := _refuse_unknown(each, TRANSLATORS)) is not None:
            return refusal
    return _remembered([transform], _step)


def translate_ending(transforms: Sequence[Any]) -> FusedPipeline | Refusal:
    """Translate a conversion to a tensor, and the transforms after it."""
    for each in transforms:
        if (refusal := _refuse_unknown(each, (*ON_TENSORS, *TRANSLATORS))) is not None:
            return refusal
    return _remembered(transforms, _ending)


def _refuse_unknown(transform: Any, known: Any) -> Refusal | None:
    is_known = (name := stock.name_of(transform)) in known
    if is_known and not stock.is_altered(transform):
        if name not in stock.HOLDERS or stock.parts_of(transform) is not None:
            return None
        is_known = False
    remedy = f"replace {title_of(transform)} with steps that can be fused, or apply it to batches"
    return Refusal(transform, "has hooks or patches" if is_known else "cannot be fused", remedy)


def _remembered(
    transforms: Sequence[Any], translate: Callable[[Sequence[Any]], _T | Refusal]
) -> _T | Refusal:
    try:
        key = stock.state_of(transforms), translate, find_kernel()
    except Unfusable as error:
        return _refusal(transforms[0], error)

    def everything() -> list[Any]:
        return [each for transform in transforms for each in stock.within(transform)]

    if (entry := _known.get(key)) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        # A refusal is kept with its transform's place, since the object is the user's.
        if isinstance(entry := translate(transforms), Refusal):
            entry = entry._replace(transform=[*map(id, everything())].index(id(entry.transform)))
        _known[key] = entry
    found: _T | Refusal = entry
    if isinstance(found, Refusal):
        return found._replace(transform=everything()[found.transform])
    return found


def _step(transforms: Sequence[Any]) -> Step | Refusal:
    (transform,), parts = transforms, []
    for part in map(translate_step, stock.parts_of(transform) or ()):
        if isinstance(part, Refusal):
            return part
        parts.append(part)
    name, v2 = stock.name_of(transform) or "", stock.is_v2(transform)
    translate = TRANSLATORS[name]
    try:
        for number, (variant,) in enumerate(_variants(transforms)):
            step = translate(variant, v2, *parts)
            if name in stock.CONTAINERS:
                marked, marks = with_marks(variant, len(parts))
                require_agreement([marked], [translate(marked, v2, *marks)])
            # timm's policies have dozens of steps, whose own code heeds their probability.
            elif not (number and isinstance(step, timm.Traced)):
                require_agreement([variant], [step])
    except Exception as error:
        return _refusal(transform, error)
    return step


def _ending(transforms: Sequence[Any]) -> FusedPipeline | Refusal:
    at = 0
    try:
        for variant in _variants(transforms):
            ending = Ending()
            for at in range(len(variant)):
                ending.add(variant[at])
            pipeline = ending.finish()
            require_agreement(variant, pipeline.steps, pipeline.output)
    except Exception as error:
        return _refusal(transforms[at], error)
    return pipeline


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
