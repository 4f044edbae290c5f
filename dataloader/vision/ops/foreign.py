"""The declared kinds of other libraries' random transforms, which run as they are written.

They are listed by class name, because torchvision, Paddle, Kornia and albumentations share these
names, and none of those libraries is imported here.
"""

from collections.abc import Iterator
from functools import partial
from types import MethodType
from typing import Any

from dataloader.vision.ops import Kind

RANDOM_KINDS = dict.fromkeys(
    [
        *("RandomCrop", "RandomResizedCrop", "RandomSizedCrop", "RandomIoUCrop"),
        *("RandomFlip", "RandomHorizontalFlip", "RandomVerticalFlip"),
        *("RandomRotation", "RandomAffine", "RandomPerspective", "ElasticTransform"),
        *("RandAugment", "TrivialAugmentWide", "AutoAugment", "AugMix"),
    ],
    Kind.SPATIAL,
)
_CONTAINERS = {"Compose", "BaseCompose", "RandomApply", "RandomChoice", "RandomOrder"}


def random_kinds(transform: Any) -> Iterator[Kind]:
    """Yield the kind of each declared step in a transform, however it is nested."""
    names = {base.__name__ for base in type(transform).__mro__}
    yield from (RANDOM_KINDS[name] for name in names & RANDOM_KINDS.keys())
    steps: list[Any] = []
    if names & _CONTAINERS:
        steps += getattr(transform, "transforms", ())
    if "Module" in names and hasattr(transform, "children"):
        steps += transform.children()
    if isinstance(transform, partial):
        steps += [transform.func, *transform.args, *transform.keywords.values()]
    if isinstance(transform, MethodType):
        steps.append(transform.__self__)
    for step in steps:
        yield from random_kinds(step)
