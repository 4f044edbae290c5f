"""From a task to a batch: the work that a worker does."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dataloader.core.collate import Uneven
from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.fill import Allocate, Filler, Sole
from dataloader.core.info import WorkerInfo, current
from dataloader.core.job import Job
from dataloader.core.report import CpuClock, Report
from dataloader.core.salvage import Failure, salvage
from dataloader.core.task import Cursor, Task


class StreamEnd(BaseException):
    """This worker's stream has no more batches in this lap."""


def set_up(job: Job, info: WorkerInfo) -> None:
    """Call `worker_init_fn`, once in each worker's life."""
    if job.worker_init_fn is None:
        return
    outer, current.info = current.info, info
    try:
        job.worker_init_fn(info.id)
    except (StopIteration, SystemExit) as error:
        raise DataLoaderError(f"{type(error).__name__} while starting worker {info.id}") from error
    finally:
        current.info = outer


class Fetcher:
    """One worker's part in one run."""

    def __init__(self, job: Job, info: WorkerInfo | None) -> None:
        self.job = job
        self.info = info
        self._filler: Filler | str | None = None
        self._stream: Iterator[Any] | None = None
        self._lap = -1
        self._taken = 0
        self._cpu: CpuClock | None = None  # made by the thread that it measures

    def begin(self, lap: int) -> None:
        """Start a stream's lap, unless it has been started."""
        if self.job.stream and lap != self._lap:
            self._stream, self._lap, self._taken = None, lap, 0
            self._stream = iter(self.job.dataset)

    def settle(self, filler: Filler | str | None = None) -> None:
        """Fix how samples are loaded. By default that waits for the first task, because
        `worker_init_fn` may change the dataset."""
        self._filler = filler or self.job.filler()
        self._dataset, self._lookups = self.job.source()

    def fetch(
        self, task: Task, cancelled: Callable[[], bool], allocate: Allocate
    ) -> tuple[Any, Report]:
        job, outer = self.job, current.info
        # Without workers, a changed transform counts from the next batch on, as with torch.
        if self._filler is None or (self.info is None and not isinstance(self._filler, str)):
            self.settle()
        assert self._filler is not None
        cpu = self._cpu = self._cpu or CpuClock()
        current.info = self.info or outer
        with Cursor(task, cancelled) as cursor:
            try:
                if job.pinning is not None:
                    allocate = job.pinning.allocate
                failures: Sequence[Failure] = ()
                if task.keys is None:
                    self.begin(task.lap)
                    samples = self._take(cursor)
                    count, batch = len(samples), self._collate(samples, cursor, allocate)
                else:
                    for lookup in self._lookups:
                        keys, spares = ([lookup[k] for k in ks] for ks in (task.keys, task.spares))
                        task = task._replace(keys=keys, spares=spares)
                    count, batch, failures = self._load(task, self._filler, cursor, allocate)
                watch = cursor.watch
                watch.lap("collate")
                if job.pinning is not None:
                    batch = job.pinning.pin(batch)
                    watch.lap("pin")
                return batch, Report(count, watch.cached, watch.seconds, cpu.used(), failures)
            except (Exception, SystemExit) as error:
                self._explain(error, task, cursor)
                raise
            finally:
                current.info = outer

    def _load(
        self, task: Task, filler: Filler | str, cursor: Cursor, allocate: Allocate
    ) -> tuple[int, Any, Sequence[Failure]]:
        """The number of samples, their batch, and the failures that it goes without."""
        job, keys, dataset = self.job, task.keys, self._dataset
        load_many = getattr(dataset, "__getitems__", None) if job.batched else None
        strict, samples = job.on_error == "raise", None
        try:
            if not isinstance(filler, str):
                columns = filler.fill(keys, cursor, allocate)
                batch = [
                    job.front.collate(tuple(c), allocate) if type(c) is list else job.front.adopt(c)
                    for c in columns
                ]
                return len(keys), batch[0] if type(columns) is Sole else batch, ()
            if load_many:
                samples = load_many(copy.copy(keys))
                cursor.check()
            elif strict:
                samples = [dataset[key] for key in cursor.walk(keys)]
        except Exception:
            if strict:
                raise
        if strict or samples is not None:
            return len(keys), self._collate(samples, cursor, allocate), ()

        def load(key: Any) -> Any:
            if not isinstance(filler, str):  # and not the dataset, which would draw other numbers
                return _one_row(filler, key, cursor)
            return load_many([key])[0] if load_many else dataset[key]

        cursor.offset = cursor.watch.cached = 0
        samples, failures = salvage(task, load, cursor, replace=job.on_error == "replace")
        if not samples and failures:
            return 0, None, failures
        stage = "dataset" if isinstance(filler, str) else "collate"
        return len(samples), self._collate(samples, cursor, allocate, stage), failures

    def _take(self, cursor: Cursor) -> list[Any]:
        samples, size = [], self.job.batch_size
        if self._stream is not None:
            with suppress(StopIteration):
                for _ in cursor.walk(range(self._taken, self._taken + size)):
                    samples.append(next(self._stream))
                    self._taken += 1
        if len(samples) < size:
            self._stream, cursor.loading = None, False
            if not samples or self.job.drop_last:
                raise StreamEnd
        return samples

    def _collate(
        self, samples: Any, cursor: Cursor, allocate: Allocate, after: str = "dataset"
    ) -> Any:
        cursor.watch.lap(after)
        # Only the default gets reused memory: a user's function could keep it and write again.
        if self.job.collate is None:
            return self.job.front.collate(samples, allocate)
        return self.job.collate(samples if self.job.batched else samples[0])

    def _explain(self, error: BaseException, task: Task, cursor: Cursor) -> None:
        what = f"sample {cursor.key!r}" if cursor.loading else str(task)
        where = f"while loading {what} of {type(self._dataset).__name__}"
        if task.keys is None and self.info is not None:
            where += f" in worker {self.info.id}"
        # These would pass for the end of the epoch, or for the end of a successful program.
        if isinstance(error, StopIteration) or (isinstance(error, SystemExit) and self.info):
            raise DataLoaderError(f"{type(error).__name__} was raised {where}") from error
        keys = [] if task.keys is None else list(task.keys)
        ours = self.job.collate is None and not cursor.loading
        if isinstance(error, Uneven) and ours and error.position < len(keys):
            pair = f"{keys[0]!r} and {keys[error.position]!r}"
            error.args = (f"{error} These are samples {pair}.",)
        add_note(error, f"Raised {where}.")


def _one_row(filler: Filler, key: Any, cursor: Cursor) -> Any:
    with cursor.single() as single:
        columns = filler.fill([key], single, np.empty)
    return columns[0][0] if type(columns) is Sole else tuple(column[0] for column in columns)
