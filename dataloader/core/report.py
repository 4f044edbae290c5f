"""How a worker spent its time on one batch."""

from collections.abc import Sequence
from time import perf_counter, thread_time
from typing import Any, NamedTuple


class Report(NamedTuple):
    samples: int
    cached: int  # of the samples
    seconds: dict[str, float]  # by stage
    cpu_seconds: float  # since the worker's last report that had any
    failures: Sequence[tuple[int, Any]] = ()  # places in the task's keys, with their errors
    saved: bytes | str | None = None  # the dataset's own state after this batch
    position: int = 0  # of its first sample's random stream


class Stopwatch:
    """Gives every moment of a task to one stage."""

    def __init__(self) -> None:
        self.cached = 0
        self.seconds: dict[str, float] = {}
        self._mark = perf_counter()

    def lap(self, stage: str) -> None:
        """The time since the last lap belongs to this stage."""
        mark, self._mark = self._mark, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._mark - mark

    def move(self, seconds: float, source: str, target: str) -> None:
        """For a part of the last lap that C code has timed."""
        if seconds:
            self.seconds[source] -= seconds
            self.seconds[target] = self.seconds.get(target, 0.0) + seconds


class CpuClock:
    """One thread's CPU time. Reading it can cost the thread its turn, so that is done rarely."""

    def __init__(self) -> None:
        self._read = thread_time()
        self._due = 0.0

    def used(self) -> float:
        if (now := perf_counter()) < self._due:
            return 0.0
        before, self._read, self._due = self._read, thread_time(), now + 0.02
        return max(self._read - before, 0.0)  # an inline loader may be passed between threads
