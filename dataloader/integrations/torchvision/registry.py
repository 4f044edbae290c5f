"""The translators from transforms to steps, by the transforms' exact types."""

from collections.abc import Callable
from typing import TypeVar

from dataloader.integrations.torchvision.steps import Step

# This takes a private copy of a transform, whether that is from v2, and the steps of its parts.
Translate = Callable[..., Step]

_T = TypeVar("_T", bound=Translate)

TRANSLATORS: dict[str, Translate] = {}


def translator(*names: str) -> Callable[[_T], _T]:
    """Register the function for the transforms that `stock.name_of` gives these names.

    It may raise anything. The transform then runs as written.
    """

    def register(function: _T) -> _T:
        TRANSLATORS.update(dict.fromkeys(names, function))
        return function

    return register
