"""How a worker spent its time on one batch."""

from time import perf_counter, thread_time
from typing import NamedTuple


class Report(NamedTuple):
    samples: int
    cached: int  # of the samples
    seconds: dict[str, float]  # by stage
    cpu_seconds: float


class Stopwatch:
    """Gives every moment of a task to one stage."""

    def __init__(self) -> None:
        self.cached = 0
        self.seconds: dict[str, float] = {}
        self._mark, self._cpu = perf_counter(), thread_time()

    def report(self, samples: int) -> Report:
        return Report(samples, self.cached, self.seconds, thread_time() - self._cpu)

    def lap(self, stage: str) -> None:
        """The time since the last lap belongs to this stage."""
        mark, self._mark = self._mark, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._mark - mark

    def move(self, seconds: float, source: str, target: str) -> None:
        """For a part of the last lap that C code has timed."""
        if seconds:
            self.seconds[source] -= seconds
            self.seconds[target] = self.seconds.get(target, 0.0) + seconds
