"""The names under which `stats()` reports the parts of a sample's time.

The library's own functions name their step here. They stay as they are, so a mark costs nothing
until `workers/timing.py` times a sample.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

READ = "read"
DECODE = "decode"
FUSED = "fused crops and resizes"
OTHER = "other code"
# This is left out. It is rare, and so slow that one timed sample with it would outweigh the rest.
NEW_MEMORY = "new shared memory"

_F = TypeVar("_F", bound=Callable[..., Any])
# This says how the seconds since it was last called were spent in C code.
Breakdown = Callable[[], Mapping[str, float]]


class StepMark(NamedTuple):
    step: str
    breakdown: Breakdown | None = None


# Both go by the id of a function's code.
MARKED: dict[int, StepMark] = {}
CALLING_A_STEP: set[int] = set()


def is_fused(step: str) -> bool:
    """Each kind of operation in C has a name of this form."""
    return step.startswith("fused ")


def timed_as(step: str, breakdown: Breakdown | None = None) -> Callable[[_F], _F]:
    """Count a function's time for this step."""

    def register(function: _F) -> _F:
        MARKED[id(function.__code__)] = StepMark(step, breakdown)
        return function

    return register


def calls_a_step(function: _F) -> _F:
    """Count a function's time for its first argument, as if it were that object's `__call__`."""
    CALLING_A_STEP.add(id(function.__code__))
    return function
