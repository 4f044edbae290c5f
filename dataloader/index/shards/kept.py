"""What one process keeps of the Parquet files that it has read last. Its threads share it."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from dataloader.core.cancellation import check_cancelled

_TURNS = 61
_SECONDS_BETWEEN_LOOKS = 0.05

_T = TypeVar("_T")


class Kept(Generic[_T]):
    """At least two values are kept, whatever their size."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._size = 0
        self._values: OrderedDict[int, tuple[_T, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._turns = [threading.Lock() for _ in range(_TURNS)]

    def __len__(self) -> int:
        return len(self._values)

    def find(self, number: int) -> _T | None:
        with self._lock:
            if number not in self._values:
                return None
            self._values.move_to_end(number)
            return self._values[number][0]

    def add(self, number: int, size: int, read: Callable[[], _T]) -> _T:
        """Of the threads that want the same value, one reads it."""
        turn = self._turns[number % _TURNS]
        while not turn.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
            check_cancelled()
        try:
            value = self.find(number)
            if value is None:
                self._make_room(size, least=1)
                value = read()
                with self._lock:
                    self._values[number] = (value, size)
                    self._size = self._size + size
                self._make_room(0, least=2)
            return value
        finally:
            turn.release()

    def _make_room(self, size: int, least: int) -> None:
        with self._lock:
            while self._size + size > self._budget and len(self._values) > least:
                _, (_, freed) = self._values.popitem(last=False)
                self._size -= freed
