"""The declared kinds of other libraries' random transforms, which run as they are written.

They go by class name, because torchvision, Paddle, Kornia and users' own code share these names.
"""

import fnmatch
import gc
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

from dataloader.vision.ops import Kind

_MOVES = ("*Random*Crop", "*Random*Flip", "*RandomRotation", "*RandomAffine", "*RandomPerspective")
_AUTOMATIC = ("RandAugment", "TrivialAugmentWide", "AutoAugment", "AugMix")
RANDOM_KINDS = dict.fromkeys((*_MOVES, "ElasticTransform", *_AUTOMATIC), Kind.SPATIAL)

# Each of these classes runs what the named attribute holds.
_CONTAINERS = {
    **dict.fromkeys(("Compose", "RandomApply", "RandomChoice", "RandomOrder"), "transforms"),
    **dict.fromkeys(("Sequential", "ModuleList"), "_modules"),
    "Lambda": "lambd",
    "partial": "func",
    "method": "__self__",
}
_MOST_PARTS = 256  # A longer list holds data, not steps.
_MOST_OBJECTS = 100_000


def kinds_run_by(transform: Any) -> set[Kind]:
    """Return the kinds of a transform and of the steps that known containers run for it."""
    return _kinds_within(transform, _steps_of)


def kinds_held_by(transform: Any) -> set[Kind]:
    """Return the kinds of all steps that a transform refers to, whether it runs them or not."""
    return _kinds_within(transform, _references_of)


def _kinds_within(transform: Any, parts_of: Callable[[Any], Iterable[Any]]) -> set[Kind]:
    found, waiting = {id(transform): transform}, deque([transform])
    while waiting and len(found) < _MOST_OBJECTS:
        for part in islice(parts_of(waiting.popleft()), _MOST_PARTS):
            if id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    steps: list[type] = [type(step) for step in found.values() if callable(step)]
    return {kind for step in steps for kind in _kinds_of(step)}


def _steps_of(holder: Any) -> Iterable[Any]:
    if isinstance(holder, list | tuple | dict):
        return list(holder.values() if isinstance(holder, dict) else holder)
    names = [base.__name__ for base in type(holder).__mro__]
    return [getattr(holder, _CONTAINERS[name], None) for name in names if name in _CONTAINERS]


def _references_of(holder: Any) -> Iterable[Any]:
    """The collector sees into slots and any container, and runs none of the user's code."""
    if issubclass(type(holder), type | ModuleType | FunctionType | FrameType):
        return ()  # These lead to the whole program.
    return filter(gc.is_tracked, gc.get_referents(holder))


@lru_cache(256)
def _kinds_of(step: type) -> list[Kind]:
    names = [base.__name__ for base in step.__mro__]
    return [kind for name, kind in RANDOM_KINDS.items() if fnmatch.filter(names, name)]
