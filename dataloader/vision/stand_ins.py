"""Methods that a worker process puts in place of another library's.

The objects keep their classes, so no test of a type can tell. This is never done in the user's own
process.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

_ORIGINAL = "_stands_in_for"


def stand_in(kind: type, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    """Give a class the method that `make` returns for its original one, unless it has one."""
    if not hasattr(vars(kind).get(name), _ORIGINAL):
        original = original_of(getattr(kind, name))
        method = functools.wraps(original)(make(original))
        setattr(method, _ORIGINAL, original)
        setattr(kind, name, method)


def original_of(method: Any) -> Any:
    original = getattr(method, _ORIGINAL, None)
    # Another library's wrapper of a stand-in has copied its attributes.
    return original if original is not None and method.__wrapped__ is original else method


def find_patched(kind: type, methods: Iterable[str], package: str | tuple[str, ...]) -> str | None:
    """Name a method that code from outside the package has replaced. A stand-in would bypass it."""
    for name in methods:
        method = original_of(getattr(kind, name, None))
        home = getattr(method, "__globals__", {}).get("__name__", "")
        if hasattr(kind, name) and not home.startswith(package):
            return name
    return None
