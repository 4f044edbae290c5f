"""The declared kinds of other libraries' random transforms, which run as they are written.

They go by class name, because torchvision, Paddle, Kornia and users' own code share these names.
"""

import fnmatch
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from dataloader.vision.ops import Kind

_MOVES = ("*Random*Crop", "*Random*Flip", "*RandomRotation", "*RandomAffine", "*RandomPerspective")
_AUTOMATIC = ("RandAugment", "TrivialAugmentWide", "AutoAugment", "AugMix")
RANDOM_KINDS = dict.fromkeys((*_MOVES, "ElasticTransform", *_AUTOMATIC), Kind.SPATIAL)
_MOST_PARTS = 256  # A longer list holds data, not steps.


def random_kinds(transform: Any, seen: set[int]) -> Iterator[Kind]:
    """Yield the kinds of the steps that a transform holds. What a function does cannot be seen."""
    parts = transform
    if isinstance(transform, partial):
        parts = [transform.func, *transform.args, *transform.keywords.values()]
    elif callable(transform):
        yield from _kinds_of(getattr(transform, "__self__", transform).__class__)
        parts = getattr(transform, "__dict__", None)
    if isinstance(parts, list | tuple | dict) and id(transform) not in seen:
        seen.add(id(transform))
        for part in islice(parts.values() if isinstance(parts, dict) else parts, _MOST_PARTS):
            yield from random_kinds(part, seen)


@lru_cache(256)
def _kinds_of(step: type) -> list[Kind]:
    names = [base.__name__ for base in step.__mro__]
    return [kind for name, kind in RANDOM_KINDS.items() if fnmatch.filter(names, name)]
