"""The record of samples that failed, and the limit on them."""

from collections import Counter
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError, warn
from dataloader.core.report import Report
from dataloader.core.task import Task


class Skipped(NamedTuple):
    index: Any
    error: BaseException


class Tally:
    """One run's failures, counted as their batches are delivered."""

    def __init__(self, record: dict[Any, Skipped], on_error: str, limit: int | None) -> None:
        self._record, self._on_error, self._limit = record, on_error, limit
        self.failed: Counter[int] = Counter()  # by lap
        self._lap = 0
        self.loaded = False  # whether any sample of the latest lap has
        self._last: Skipped | None = None

    @property
    def count(self) -> int:
        return self.failed[self._lap]

    def add(self, task: Task, report: Report) -> None:
        if task.lap > self._lap:
            self.close_lap()
            self.failed.pop(self._lap - 1, None)
            self._lap, self.loaded = task.lap, False
        self.loaded |= report.samples > 0
        keys, fresh = list(task.keys) if report.failures else [], []
        for at, error in report.failures:
            key = keys[at].item() if getattr(keys[at], "ndim", None) == 0 else keys[at]
            self._last = Skipped(key, _without_frames(error))
            if (name := repr(key)) not in self._record:  # keys need not be hashable
                fresh.append(self._last)
            self._record[name] = self._last
            self.failed[task.lap] += 1
        if report.failures and self._limit is not None and self.failed[task.lap] > self._limit:
            self._refuse(f"more than max_errors={self._limit} samples have failed in this epoch")
        done = "skipped" if self._on_error == "skip" else "replaced"
        for key, error in fresh:
            warn(f"{done} sample {key!r}: {type(error).__name__}: {error}")

    def close_lap(self) -> None:
        if self.failed[self._lap] and not self.loaded:
            self.loaded = True  # said once
            self._refuse(f"all {self.failed[self._lap]} samples of this epoch failed")

    def _refuse(self, problem: str) -> None:
        if self._last is None:  # they failed before a resume
            raise DataLoaderError(problem)
        key, error = self._last
        raise DataLoaderError(
            f"{problem}; loader.skipped lists them. The latest is sample {key!r}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _without_frames(error: BaseException) -> BaseException:
    """Frames would keep the samples, and without workers the iterator, alive."""
    todo, seen = [error], set()
    while todo:
        if id(link := todo.pop()) not in seen:
            seen.add(id(link))
            BaseException.with_traceback(link, None)
            todo += filter(None, (link.__cause__, link.__context__))
    return error
