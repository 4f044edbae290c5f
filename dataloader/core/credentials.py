"""Values that reach workers and copies, but no pickle that could be stored.

A dataset is pickled for two reasons. A worker needs all of it, credentials included. A checkpoint
or a file of hyperparameters is passed around, and must not hold those. The picklers of
multiprocessing and our own are the ones that serve workers, so only they are given the value. Any
other gets a ticket, which means something in this process and its forks alone.
"""

import os
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, TypeVar

from dataloader.core.stored import stored_value

_T = TypeVar("_T")

_pickled: dict[str, "Secret[Any]"] = {}  # A pickle may outlive the dataset that it was made of.


class Secret(Generic[_T]):
    """Holds a value that never changes. In another process, a pickle has `instead` in its place."""

    __slots__ = ("_instead", "_ticket", "is_lost", "value")

    def __init__(self, value: _T, instead: _T, is_lost: bool = False) -> None:
        self.value = value
        self._instead = instead
        self.is_lost = is_lost
        self._ticket = os.urandom(16).hex()

    def __repr__(self) -> str:
        return "<secret>"

    def __copy__(self) -> "Secret[_T]":
        return self

    def __deepcopy__(self, memo: Any) -> "Secret[_T]":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        _pickled[self._ticket] = self
        return stored_value("secret", self._ticket, self._instead)

    def reduce_for_worker(self) -> tuple[Any, ...]:
        return Secret, (self.value, self._instead, self.is_lost)


def recall(ticket: str, instead: Any) -> Secret[Any]:
    return _pickled.get(ticket) or Secret(instead, instead, is_lost=True)


ForkingPickler.register(Secret, Secret.reduce_for_worker)
