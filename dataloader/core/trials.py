"""The one registry of trials.

A faster route copies what another library does, and that library may change in any release. So
before a route is first used, a trial runs both on the same input and compares them. An unknown
release thus costs speed, and never gives wrong results.

A trial returns what it has found, or `Unsupported`. It runs once for each key in each process, and
it must touch no generator that the user's code can see. A loader hands the outcomes on to its later
workers, so that workers which are not persistent seldom try anything twice.
"""

import pickle
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

from dataloader.core.context import outside_any_sample
from dataloader.core.switch import set_for_thread
from dataloader.core.tally import Tally
from dataloader.core.unsupported import Unsupported

_T = TypeVar("_T")
_MOST_OUTCOMES = 1024

TRIALS: dict[str, "Trial[Any]"] = {}  # They go by the names of their functions.

Outcomes = Mapping[str, bytes]  # These are pickled, and go by the names of their trials.

_handed_on: dict[str, bytes] = {}  # Each waits for its trial's first use, as that may import much.
_with_news: set[str] = set()


class Trial(Generic[_T]):
    """Use it as a decorator. The arguments are the key, and `inputs` only come along."""

    def __init__(self, function: Callable[..., _T | Unsupported]) -> None:
        self.outcomes: dict[tuple[Hashable, ...], _T | Unsupported] = {}
        self._function = function
        self._name = f"{function.__module__}.{function.__name__}"
        TRIALS[self._name] = self

    def __call__(self, *key: Any, **inputs: Any) -> _T | Unsupported:
        try:
            return self.outcomes[key]
        except KeyError:
            pass
        if self._name in _handed_on:
            with suppress(Exception):  # The trial then runs again.
                self.outcomes.update(pickle.loads(_handed_on.pop(self._name)))
            return self(*key, **inputs)
        outcome = self._run(key, inputs)
        _with_news.add(self._name)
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


class LocalTrial(Trial[_T]):
    """Its outcomes hold only for this process, or have parts that cannot be pickled."""


def take_new_outcomes() -> Outcomes:
    """Return all those of each trial that has run since the last call."""
    found = {}
    while _with_news:
        name = _with_news.pop()
        if type(TRIALS[name]) is Trial:
            with suppress(Exception):
                found[name] = pickle.dumps(TRIALS[name].outcomes)
    return found


def accept_outcomes(outcomes: Outcomes) -> None:
    """Call this in a new worker, with the outcomes of its loader's earlier ones."""
    _with_news.clear()
    _handed_on.update(outcomes)
