"""The one registry of trials.

A faster route copies what another library does, and that library may change in any release. So
before a route is first used, a trial runs both on the same input and compares them. An unknown
release thus costs speed, and never gives wrong results.

A trial returns what it has found, or `Unsupported`. It runs once for each key in each process, and
it must touch no generator that the user's code can see.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from dataloader.core.context import outside_any_sample
from dataloader.core.switch import set_for_thread
from dataloader.core.tally import Tally
from dataloader.core.unsupported import Unsupported

_T = TypeVar("_T")
_MOST_OUTCOMES = 1024

TRIALS: dict[str, "Trial[Any]"] = {}  # They go by the names of their functions.


class Trial(Generic[_T]):
    """Use it as a decorator. The arguments are the key, and `inputs` only come along."""

    def __init__(self, function: Callable[..., _T | Unsupported]) -> None:
        self.outcomes: dict[tuple[Hashable, ...], _T | Unsupported] = {}
        self._function = function
        TRIALS[f"{function.__module__}.{function.__name__}"] = self

    def __call__(self, *key: Any, **inputs: Any) -> _T | Unsupported:
        try:
            return self.outcomes[key]
        except KeyError:
            pass
        outcome = self._run(key, inputs)
        if len(self.outcomes) >= _MOST_OUTCOMES:
            self.outcomes.clear()
        self.outcomes[key] = outcome
        return outcome

    def _run(self, key: tuple[Hashable, ...], inputs: dict[str, Any]) -> _T | Unsupported:
        try:
            # Its images are not the user's, so they are not counted and get no slots.
            with set_for_thread(None), Tally(), outside_any_sample():
                return self._function(*key, **inputs)
        except Exception as error:
            return Unsupported(f"a trial raised {type(error).__name__}: {error}")
