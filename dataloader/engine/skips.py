"""The record of samples that failed, and the limit on them."""

from collections import Counter
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError, warn
from dataloader.core.options import LoaderOptions
from dataloader.core.stored import stored_value
from dataloader.core.tasks import Report, Task
from dataloader.resume.checkpoint import Checkpoint, plain_key


class Skipped(NamedTuple):
    index: Any
    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_value("skipped sample", self.index, self.error)


class ErrorBudget:
    """Counts one iterator's failed samples as their batches are delivered."""

    def __init__(self, record: dict[Any, Skipped], options: LoaderOptions) -> None:
        self._record = record
        self._on_error = options.on_error
        self._limit = options.max_errors
        # Out of order, the batches of two of `cycle`'s laps can arrive mixed.
        self._failed_by_lap: Counter[int] = Counter()
        self._lap = 0
        self._any_loaded = False
        self._last: Skipped | None = None

    @property
    def failed_samples(self) -> int:
        return self._failed_by_lap[self._lap]

    def resume(self, state: Checkpoint) -> None:
        self._failed_by_lap[0] = state.failed_samples
        self._any_loaded = state.batches > 0

    def add(self, task: Task, report: Report) -> None:
        if task.lap > self._lap:
            self.end_epoch()
            self._failed_by_lap.pop(self._lap - 1, None)
            self._lap = task.lap
            self._any_loaded = False
        self._any_loaded |= report.samples > 0
        if not report.failures:
            return
        keys = list(task.keys)
        fresh = []
        for at, error in report.failures:
            self._last = Skipped(plain_key(keys[at]), _without_frames(error))
            name = repr(self._last.index)
            if name not in self._record:  # A key may be unhashable.
                fresh.append(self._last)
            self._record[name] = self._last
            self._failed_by_lap[task.lap] += 1
        if self._limit is not None and self._failed_by_lap[task.lap] > self._limit:
            self._refuse(f"more than max_errors={self._limit} samples have failed in this epoch")
        done = "skipped" if self._on_error == "skip" else "replaced"
        for key, error in fresh:
            warn(f"{done} sample {key!r}: {type(error).__name__}: {error}")

    def end_epoch(self) -> None:
        if self.failed_samples and not self._any_loaded:
            self._any_loaded = True  # This makes sure that the error comes only once.
            self._refuse(f"all {self.failed_samples} samples of this epoch failed")

    def _refuse(self, problem: str) -> None:
        if self._last is None:  # They failed before the checkpoint was saved.
            raise DataLoaderError(problem)
        key, error = self._last
        raise DataLoaderError(
            f"{problem}; loader.skipped lists them. The latest is sample {key!r}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _without_frames(error: BaseException) -> BaseException:
    """Drop the tracebacks, which would keep the samples and perhaps the iterator alive."""
    todo = [error]
    seen = set()
    while todo:
        link = todo.pop()
        if id(link) not in seen:
            seen.add(id(link))
            BaseException.with_traceback(link, None)
            todo += filter(None, (link.__cause__, link.__context__))
    return error
