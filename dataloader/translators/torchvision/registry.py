"""The functions that make a transform's step, by the transform's exact type."""

from collections.abc import Callable
from typing import TypeVar

from dataloader.translators.torchvision.steps import Step

# This takes a private copy of a transform, whether that is from v2, and the steps of its parts.
MakeStep = Callable[..., Step]

_T = TypeVar("_T", bound=MakeStep)

STEP_MAKERS: dict[str, MakeStep] = {}


def translates(*names: str) -> Callable[[_T], _T]:
    """Register the function for the transforms that `stock.name_of` gives these names.

    It may raise anything. The transform then runs as written.
    """

    def register(function: _T) -> _T:
        STEP_MAKERS.update(dict.fromkeys(names, function))
        return function

    return register
