"""From a task to a batch: the work that a worker does."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from dataloader.core import stateful
from dataloader.core.collate import Uneven
from dataloader.core.epochs import tell_epoch
from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.fill import Allocate, Filler, Sole
from dataloader.core.generators import Realm, get_states, global_generators, seed_all
from dataloader.core.info import WorkerInfo, current, of_process
from dataloader.core.job import Job
from dataloader.core.report import CpuClock, Report
from dataloader.core.salvage import Failure, salvage
from dataloader.core.stream import Stream, StreamEnd
from dataloader.core.task import Cursor, Task

Loaded = tuple[int, Any, Sequence[Failure]]  # the number of samples, their batch, the failures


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
        self.stream = Stream(job)
        self._filler: Filler | str | None = None
        self._holders = [job.dataset] if stateful.is_stateful(job.dataset) else []
        self._cpu: CpuClock | None = None  # made by the thread that it measures
        self._heard: int | None = None
        self._reseed: Callable[[int], None] | None = None
        self._realm: AbstractContextManager[Any] = nullcontext()

    def settle(self, filler: Filler | str | None = None) -> None:
        """Fix how samples are loaded. By default that waits for the first task, because
        `worker_init_fn` may change the dataset."""
        self._filler = filler = filler or self.job.filler()
        self._dataset, self._lookups = self.job.source()
        on_thread = self.info is not None and not (of_process and self.info is of_process[0])
        users_code = isinstance(filler, str) or not filler.library_only
        if self.job.seeded and users_code and not on_thread and self._reseed is None:
            generators = global_generators()
            self._reseed = partial(seed_all, generators)
            if self.info is None:  # the training loop draws from them too
                self._realm = Realm(get_states(generators))

    def fetch(
        self, task: Task, cancelled: Callable[[], bool], allocate: Allocate
    ) -> tuple[Any, Report]:
        if task.news is not None and task.news != self._heard:
            self._heard = task.news
            tell_epoch([self.job.dataset], task.news)
        # Without workers, a changed transform counts from the next batch on, as with torch.
        if self._filler is None or (self.info is None and not isinstance(self._filler, str)):
            self.settle()
        outer, current.info = current.info, self.info or current.info
        try:
            with self._realm:
                if task.resume is not None and not self.job.stream:
                    stateful.restore(
                        self.job.dataset, *stateful.unpack(task.resume.saved) or [None]
                    )
                elif task.resume is not None and task.resume.saved is None:
                    batches, task = task.resume.batches, task._replace(resume=None)
                    self._fast_forward(task, batches, cancelled)
                return self._fetch(task, cancelled, allocate)
        finally:
            current.info = outer

    def _fast_forward(self, task: Task, batches: int, cancelled: Callable[[], bool]) -> None:
        """With the collation, which may draw from the generators too."""
        for done in range(batches):
            try:
                self._fetch(task, cancelled, np.empty)
            except StreamEnd:
                raise DataLoaderError(
                    f"cannot resume after {batches} batches of {type(self._dataset).__name__}: "
                    f"it now ends after {done}"
                ) from None

    def _fetch(
        self, task: Task, cancelled: Callable[[], bool], allocate: Allocate
    ) -> tuple[Any, Report]:
        job = self.job
        assert self._filler is not None
        cpu = self._cpu = self._cpu or CpuClock()
        with Cursor(task, cancelled, job.seeded) as cursor:
            try:
                if job.pinning is not None:
                    allocate = job.pinning.allocate
                if task.keys is None:
                    count, batch, failures = self._take(task, cursor, allocate)
                    saved = self.stream.save()
                else:
                    for lookup in self._lookups:
                        keys, spares = ([lookup[k] for k in ks] for ks in (task.keys, task.spares))
                        task = task._replace(keys=keys, spares=spares)
                    cursor.reseed = self._reseed
                    count, batch, failures = self._load(task, self._filler, cursor, allocate)
                    saved = stateful.save(self._holders)
                watch = cursor.watch
                watch.lap("collate")
                if job.pinning is not None:
                    batch = job.pinning.pin(batch)
                    watch.lap("pin")
                spent = watch.cached, watch.seconds, cpu.used()
                return batch, Report(count, *spent, failures, saved, cursor.position)
            except (Exception, SystemExit) as error:
                self._explain(error, task, cursor)
                raise

    def _take(self, task: Task, cursor: Cursor, allocate: Allocate) -> Loaded:
        stream, own = self.stream, (self.info.id if self.info else 0) << 40
        if task.lap != stream.lap:
            cursor.position = own
            if self._reseed is not None:
                self._reseed(cursor.seed())
            stream.begin(task.lap, task.resume)
        cursor.position = own + stream.taken
        # Other streams may keep their workers in step through a global generator.
        if self._reseed is not None and stream.has_state and stream.taken:
            self._reseed(cursor.seed())
        samples = stream.take(cursor)
        return len(samples), self._collate(samples, cursor, allocate), ()

    def _load(self, task: Task, filler: Filler | str, cursor: Cursor, allocate: Allocate) -> Loaded:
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
                cursor.renew()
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

    def _collate(
        self, samples: Any, cursor: Cursor, allocate: Allocate, after: str = "dataset"
    ) -> Any:
        cursor.watch.lap(after)
        # Only the default gets reused memory: a user's function could keep it and write again.
        if self.job.collate is None:
            return self.job.front.collate(samples, allocate)
        cursor.turn_to("collate_fn")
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
