"""Values that reach workers and copies, but no pickle that could be stored.

A dataset is pickled for two reasons. A worker needs all of it, credentials included. A checkpoint
or a file of hyperparameters is passed around, and must not hold those. The picklers of
multiprocessing and our own are the ones that serve workers, so only they are given the value. Any
other gets a ticket, which means something in this process and its forks alone.
"""

import os
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

_pickled: dict[str, "Unsaved[Any]"] = {}  # A pickle may outlive the dataset that it was made of.


class Unsaved(Generic[_T]):
    """Holds a value that never changes. In another process, a pickle has `instead` in its place."""

    __slots__ = ("_instead", "_ticket", "is_lost", "value")

    def __init__(self, value: _T, instead: _T, is_lost: bool = False) -> None:
        self.value, self._instead, self.is_lost = value, instead, is_lost
        self._ticket = os.urandom(16).hex()

    def __repr__(self) -> str:
        return "<unsaved>"

    def __copy__(self) -> "Unsaved[_T]":
        return self

    def __deepcopy__(self, memo: Any) -> "Unsaved[_T]":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        _pickled[self._ticket] = self
        return _recall, (self._ticket, self._instead)

    def reduce_for_worker(self) -> tuple[Any, ...]:
        return Unsaved, (self.value, self._instead, self.is_lost)


def _recall(ticket: str, instead: Any) -> Unsaved[Any]:
    """Stored pickles name this function."""
    return _pickled.get(ticket) or Unsaved(instead, instead, is_lost=True)


ForkingPickler.register(Unsaved, Unsaved.reduce_for_worker)
