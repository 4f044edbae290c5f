"""The names under which `stats()` reports the parts of a sample's time."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

READ, DECODE = "read", "decode"
FUSED = "fused crops and resizes"
OTHER = "other code"

_F = TypeVar("_F", bound=Callable[..., Any])
# This says how the seconds since it was last called were spent in C code.
Breakdown = Callable[[], Mapping[str, float]]


class Mark(NamedTuple):
    step: str
    breakdown: Breakdown | None = None


MARKED: dict[int, Mark] = {}  # They go by the id of a function's code.


def timed_as(step: str, breakdown: Breakdown | None = None) -> Callable[[_F], _F]:
    """Count a function's time for this step. The function stays as it is, so this costs nothing."""

    def register(function: _F) -> _F:
        MARKED[id(function.__code__)] = Mark(step, breakdown)
        return function

    return register
