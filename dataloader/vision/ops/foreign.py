"""The declared kinds of other libraries' random transforms, which run as they are written.

They go by class name, because torchvision, Paddle, Kornia and users' own code share these names.
"""

import fnmatch
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from itertools import islice
from types import MethodType, SimpleNamespace
from typing import Any

from dataloader.vision.ops import Kind

_MOVES = ("*Random*Crop", "*Random*Flip", "*RandomRotation", "*RandomAffine", "*RandomPerspective")
_AUTOMATIC = ("RandAugment", "TrivialAugmentWide", "AutoAugment", "AugMix")
RANDOM_KINDS = dict.fromkeys((*_MOVES, "ElasticTransform", *_AUTOMATIC), Kind.SPATIAL)
_MOST_PARTS = 256  # A longer list holds data, not steps.


def random_kinds(transform: Any, seen: set[int], everywhere: bool) -> Iterator[Kind]:
    """Yield the kinds of the steps that a transform holds. What a function does cannot be seen."""
    if id(transform) not in seen:
        seen.add(id(transform))
        if callable(transform):
            yield from _kinds_of(transform.__class__)
        for part in islice(_parts_of(transform, everywhere), _MOST_PARTS):
            yield from random_kinds(part, seen, everywhere)


def _parts_of(holder: Any, everywhere: bool) -> Iterable[Any]:
    """An object that does not describe itself may hold steps that it never runs."""
    if isinstance(holder, list | tuple | dict):
        return holder.values() if isinstance(holder, dict) else holder
    if isinstance(holder, partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, MethodType):
        return [holder.__self__]
    if is_dataclass(holder):
        return [getattr(holder, field.name, None) for field in fields(holder)]
    is_described = any("__repr__" in vars(base) for base in type(holder).__mro__[:-1])
    if isinstance(holder, SimpleNamespace) or (callable(holder) and (is_described or everywhere)):
        return getattr(holder, "__dict__", {}).values()
    return ()


@lru_cache(256)
def _kinds_of(step: type) -> list[Kind]:
    names = [base.__name__ for base in step.__mro__]
    return [kind for name, kind in RANDOM_KINDS.items() if fnmatch.filter(names, name)]
