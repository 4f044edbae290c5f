"""The one walk over users' objects.

A dataset may hold anything: cycles, proxies that raise, a million rows, or the whole trainer. So
the walk enters each object once, lets no error out, and can be given a budget. Each caller says
only which parts of an object it wants to see.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any, NamedTuple

# These go by id, since a metaclass may have made its classes unhashable.
_PLAIN = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes, range)))

Parts = Iterable[tuple[Any, Any]]  # Each is a name and a value.


class Reference(NamedTuple):
    """One way to reach an object."""

    name: Any
    value: Any
    holder: "Reference | None" = None  # Only the root has none.
    depth: int = 0

    @property
    def path(self) -> str:
        return self.name if self.holder is None else f"{self.holder.path}.{self.name}"


class WalkBudget(NamedTuple):
    """Objects wait in queues, of which the first are served first."""

    shares: tuple[float, ...]  # The objects of each queue may have this many parts in all.
    queue_of: Callable[[Any], int]


_UNLIMITED = WalkBudget(shares=(inf,), queue_of=lambda value: 0)


def walk(
    root: Any, parts: Callable[[Reference], Parts], budget: WalkBudget = _UNLIMITED
) -> Iterator[Reference]:
    """Yield the root and each reference to an object that is not plain, the nearest first."""
    start = Reference("", root)
    yield start
    entered = {id(root): root}  # Holding the objects keeps their ids theirs.
    left = list(budget.shares)
    queues: list[deque[Reference]] = [deque() for _ in left]
    queues[0].append(start)
    while (number := _next_queue(queues, left)) is not None:
        holder = queues[number].popleft()
        found = _read(parts, holder)
        left[number] -= len(found)
        for name, value in found:
            if is_plain(value):
                continue
            reference = Reference(name, value, holder, holder.depth + 1)
            yield reference
            if id(value) not in entered:
                entered[id(value)] = value
                queues[budget.queue_of(value)].append(reference)


def _next_queue(queues: list[deque[Reference]], left: list[float]) -> int | None:
    for number, queue in enumerate(queues):
        if queue and left[number] > 0:
            return number
    return None


def _read(parts: Callable[[Reference], Parts], holder: Reference) -> list[tuple[Any, Any]]:
    try:
        return list(parts(holder))
    except Exception:  # No odd object may keep a loop from starting.
        return []


def is_plain(value: Any) -> bool:
    return id(type(value)) in _PLAIN
