"""Whether containers still hold the very same objects. `==` would call the user's code.

The C extension has each of these too, at several times the speed.
"""

import functools
import gc
from collections.abc import Callable
from operator import is_
from typing import Any, TypeVar, cast

from dataloader.core.extension import native

_F = TypeVar("_F", bound=Callable[..., Any])


def _in_c(reference: _F) -> _F:
    @functools.wraps(reference)
    def call(*arguments: Any) -> Any:
        return getattr(native, reference.__name__, reference)(*arguments)

    return cast(_F, call)


@_in_c
def same_entries(first: list[Any], second: list[Any]) -> bool:
    return list.__len__(first) == len(second) and all(map(is_, list.__iter__(first), second))


@_in_c
def same_items(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    same_keys = same_entries(list(dict.keys(first)), list(second))
    return same_keys and same_entries(list(dict.values(first)), list(second.values()))


@_in_c
def same_referents(objects: list[Any], referents: list[Any]) -> bool:
    return same_entries(gc.get_referents(*objects), referents)


@_in_c
def changeable_in(values: list[Any], start: int, stop: int) -> list[Any]:
    """Return a range of the values, in which plain ones may be left out and tuples unpacked."""
    return values[start:stop]
