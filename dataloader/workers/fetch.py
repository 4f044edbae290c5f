"""From a task to a batch: the work that a worker does, on any backend."""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from operator import getitem
from time import perf_counter, thread_time
from typing import Any

import numpy as np

from dataloader._machine import allowed_cores
from dataloader.core.dataset import (
    Allocate,
    BatchLoader,
    SampleLoader,
    SingleColumn,
    Unsupported,
    has_samples,
)
from dataloader.core.errors import BatchTooLargeError, DataLoaderError, UnevenBatchError, add_note
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Cancelled, Report, Result, SampleFailure, Saved, StreamNews, Task
from dataloader.sampling import stateful
from dataloader.sampling.context import SampleContext, WorkerInfo, current, is_thread
from dataloader.workers.ahead import ReadAhead
from dataloader.workers.checks import check_room, holds_none, none_error, require_collatable
from dataloader.workers.draws import WorkerDraws
from dataloader.workers.fusing import WorkerFusing
from dataloader.workers.recovery import load_with_recovery
from dataloader.workers.seeding import SampleSeeding
from dataloader.workers.stream import StreamEnd
from dataloader.workers.stream_reader import StreamReader
from dataloader.workers.timing import StepTimer

# This is the number of samples, their batch, and the samples that have failed.
Loaded = tuple[int, Any, Sequence[SampleFailure]]
Check = Callable[[], bool]
Load = Callable[[Any], Any]
Seeding = SampleSeeding | WorkerDraws

_NO_SEEDING = nullcontext()


def call_worker_init_fn(spec: WorkerSpec, info: WorkerInfo) -> None:
    if spec.worker_init_fn is None:
        return
    outer, current.worker = current.worker, info
    try:
        spec.worker_init_fn(info.id)
    except (StopIteration, SystemExit) as error:
        raise DataLoaderError(f"{type(error).__name__} while starting worker {info.id}") from error
    finally:
        current.worker = outer


def batch_result(number: int, batch: Any, report: Report) -> Result:
    skipped = bool(report.failures) and not report.samples
    return Result(number, batch, report=report, skipped=skipped)


def end_result(number: int, saved: Saved, news: StreamNews | None) -> Result:
    return Result(number, ended=True, report=Report(0, 0, {}, 0.0, saved=saved, stream=news))


class Fetcher:
    """One worker's part in one session. `info` is None if the loop loads for itself."""

    def __init__(
        self,
        spec: WorkerSpec,
        info: WorkerInfo | None,
        fusing: WorkerFusing | None = None,
        draws: WorkerDraws | None = None,
    ) -> None:
        self.spec, self.info = spec, info
        self._fusing = fusing  # Only a worker with a process to itself has this.
        self._draws = draws  # So does this, unless there is a `seed`.
        self.reader = StreamReader(spec, info, draws)
        self._batch_loader: BatchLoader | Unsupported | None = None
        self._renews_route = False  # If so, each batch gets one that suits just its own keys.
        self._is_stateful = stateful.is_stateful(spec.dataset)
        self._cpu_clock: _CpuClock | None = None  # The thread that it measures has to make it.
        self._seeding: SampleSeeding | None = None
        self.may_draw = True  # If not, its batches move no generator that later ones use.
        self._is_first_batch, self._timer = True, StepTimer()
        self._read_ahead = ReadAhead(spec.dataset) if spec.reads_ahead else None

    def choose_route(self, batch_loader: BatchLoader | Unsupported) -> None:
        """Fix how samples are loaded.

        By default that waits for the first task, because `worker_init_fn` may change the dataset.
        """
        self._batch_loader = batch_loader
        self._dataset, self._subset_indices = self.spec.unwrapped()
        # These load one sample, and a batch if the dataset has a method for that.
        self._loads: tuple[Load, Load | None] = partial(getitem, self._dataset), None
        if self.spec.batched and (load_many := getattr(self._dataset, "__getitems__", None)):
            self._loads = partial(_load_alone, load_many), partial(_load_copy, load_many)
        may_draw = isinstance(batch_loader, Unsupported) or not batch_loader.library_only
        may_draw |= self.spec.collate_fn is not None
        # The user's code may change the transform between two batches, as it can with torch.
        # Threads keep their route, or their batches would depend on timing.
        self._renews_route |= self.info is None or (may_draw and self._fusing is not None)
        self.may_draw = may_draw
        # Threads share all generators, so nothing can be done about those.
        if may_draw and self.spec.seeded and not is_thread(self.info) and self._seeding is None:
            self._seeding = SampleSeeding(self.spec, self.info)

    def run(self, number: int, task: Task, cancelled: Check, allocate: Allocate) -> Result | None:
        """Do a task whose result stays in this process. Return None if it was cancelled."""
        try:
            return batch_result(number, *self.fetch(task, cancelled, allocate))
        except Cancelled:
            return None
        except StreamEnd as end:
            return end_result(number, end.saved, end.news)
        except Exception as error:
            return Result(number, error=error)

    def fetch(self, task: Task, cancelled: Check, allocate: Allocate) -> tuple[Any, Report]:
        if self._batch_loader is None:
            self.choose_route(self.spec.batch_loader())
        elif self._renews_route and not isinstance(self._batch_loader, Unsupported):
            self.choose_route(self.spec.batch_loader([*task.keys, *task.fallback_keys]))
        outer, current.worker = current.worker, self.info or current.worker
        try:
            with self._seeding or _NO_SEEDING:
                if task.resume is not None and not self.spec.iterable:
                    stateful.restore_dataset(self.spec.dataset, task.resume.saved)
                elif task.resume is not None and task.resume.saved is None:
                    saved, task = task.resume, task._replace(resume=None)
                    again = task._replace(is_compared=False)
                    self.reader.replay(saved, lambda: self._fetch(again, cancelled, np.empty))
                return self._fetch(task, cancelled, allocate)
        finally:
            current.worker = outer

    def _fetch(self, task: Task, cancelled: Check, allocate: Allocate) -> tuple[Any, Report]:
        pinning = self.spec.pinning
        clock = self._cpu_clock = self._cpu_clock or _CpuClock()
        with SampleContext(task, cancelled, self.spec.seeded) as context:
            try:
                cached = self._read_ahead.advance(task) if self._read_ahead else 0
                if pinning is not None:
                    pinning.set_up_thread()
                    allocate = pinning.allocate
                for indices in self._subset_indices:
                    task = task._replace(
                        keys=[indices[key] for key in task.keys],
                        fallback_keys=[indices[key] for key in task.fallback_keys],
                    )
                count, batch, failures = self._make_batch(task, context, allocate)
                stream = None
                if task.keys is None:
                    saved, stream = self.reader.stream.save(), self.reader.news()
                else:
                    saved = stateful.save([self.spec.dataset]) if self._is_stateful else None
                watch = context.watch
                watch.lap("collate")
                if pinning is not None:
                    batch = pinning.pin(batch)
                    watch.lap("pin")
                spent = watch.cached_samples + cached, watch.seconds, clock.used()
                cores = allowed_cores() if self._is_first_batch else None
                self._is_first_batch = False
                images = watch.images.report() if watch.images else ()
                steps = watch.steps
                if "dataset" in watch.seconds:
                    steps = self._timer.end_batch(watch.seconds["dataset"])
                news = failures, saved, context.position, cores, stream, images, [*steps.items()]
                return batch, Report._make((count, *spent, *news))
            except (Exception, SystemExit) as error:
                self._explain(error, task, context)
                raise

    def _make_batch(self, task: Task, context: SampleContext, allocate: Allocate) -> Loaded:
        load = self._take_from_stream if task.keys is None else self._load
        if self._fusing is None:
            return load(task, context, allocate)
        self._fusing.begin_batch(task, context, allocate)
        try:
            return load(task, context, allocate)
        finally:
            self._fusing.end_batch(context)

    def _take_from_stream(self, task: Task, context: SampleContext, allocate: Allocate) -> Loaded:
        samples = self.reader.take(task, context, self._seeding, self._timer.if_due(next))
        taken = self.reader.stream.taken
        places = range(taken - len(samples), taken)
        return len(samples), self._collate(samples, places, context, allocate), ()

    def _load(self, task: Task, context: SampleContext, allocate: Allocate) -> Loaded:
        spec, keys = self.spec, task.keys
        batch_loader = None if isinstance(self._batch_loader, Unsupported) else self._batch_loader
        seeding = self._sample_seeding()
        load, load_batch = self._loads if seeding is None else self._seeded_loads(seeding, context)
        if batch_loader is None:
            load, load_batch = (
                self._timer.if_due(load),
                load_batch and self._timer.if_due(load_batch),
            )
        strict, samples = spec.on_error == "raise", None
        try:
            if isinstance(batch_loader, SampleLoader) and spec.collate_fn is not None:
                load_samples = partial(batch_loader.load_samples, context=context)
                samples = _load_seeded(seeding, load_samples, keys, context)
            elif batch_loader is not None:
                context.wants_levels = spec.sends_levels
                load_columns = partial(batch_loader.load, context=context, allocate=allocate)
                columns, adapter = _load_seeded(seeding, load_columns, keys, context), spec.adapter
                batch = [
                    adapter.collate(tuple(column), allocate)
                    if type(column) is list
                    else adapter.from_array(column)
                    for column in columns
                ]
                return len(keys), batch[0] if type(columns) is SingleColumn else batch, ()
            elif load_batch is not None:
                context.begin_batch()
                samples = load_batch(keys)
                context.check_cancelled()
            elif strict:
                samples = []
                for key in context.walk(keys):
                    samples.append(load(key))
                    if self._is_first_batch and len(samples) == 1 and spec.collate_fn is None:
                        check_room(samples[0], len(keys))
        except BatchTooLargeError:
            context.loading = False
            raise
        except Exception:
            if strict:
                raise
        is_default = spec.collate_fn is None
        stage = "dataset" if batch_loader is None else "collate"
        if strict or (samples is not None and not (is_default and holds_none(samples, depth=2))):
            return len(keys), self._collate(samples, keys, context, allocate, stage), ()

        def load_one(key: Any) -> Any:
            if batch_loader is not None:  # The dataset itself would draw other random numbers.
                load_row = partial(_load_row, batch_loader, context=context)
                begin = context.begin_sample
                sample = load_row(key) if seeding is None else seeding.load(load_row, begin, key)
            else:
                sample = load(key)
            if is_default:  # The user's own `collate_fn` may be there to drop such samples.
                require_collatable(sample, spec.adapter)
                if self._is_first_batch:
                    check_room(sample, len(keys))
            return sample

        context.offset = context.watch.cached_samples = 0
        samples, failures = load_with_recovery(task, load_one, context, spec.on_error == "replace")
        if not samples and failures:
            return 0, None, failures
        return len(samples), self._collate(samples, (), context, allocate, stage), failures

    def _sample_seeding(self) -> Seeding | None:
        if self._draws is not None and self.may_draw and not self._draws.is_idle:
            return self._draws
        return self._seeding

    def _seeded_loads(self, seeding: Seeding, context: SampleContext) -> tuple[Load, Load | None]:
        load, load_batch = self._loads
        seeding.attach(context)
        load = partial(seeding.load, load, context.begin_sample)
        if load_batch is not None:
            load_batch = partial(seeding.load, load_batch, lambda _: context.begin_batch())
        return load, load_batch

    def _collate(
        self,
        samples: Any,
        keys: Iterable[Any],
        context: SampleContext,
        allocate: Allocate,
        after: str = "dataset",
    ) -> Any:
        context.watch.lap(after)
        # Only the default gets reused memory: a user's function could keep it and write again.
        if self.spec.collate_fn is None:
            try:
                return self.spec.adapter.collate(samples, allocate)
            except Exception:
                for key, sample in zip(keys, samples, strict=False):
                    if holds_none(sample):
                        raise none_error(sample, key) from None
                raise
        context.begin_batch_step("collate_fn")
        if (seeding := self._seeding or self._draws) is not None:
            seeding.before_collation(context)
        return self.spec.collate_fn(samples if self.spec.batched else samples[0])

    def _explain(self, error: BaseException, task: Task, context: SampleContext) -> None:
        what = f"sample {context.key!r}" if context.loading else str(task)
        where = f"while loading {what} of {type(self._dataset).__name__}"
        if task.keys is None and self.info is not None:
            where += f" in worker {self.info.id}"
        # These would pass for the end of the epoch, or for the end of a successful program.
        if isinstance(error, StopIteration) or (isinstance(error, SystemExit) and self.info):
            raise DataLoaderError(f"{type(error).__name__} was raised {where}") from error
        keys = [] if task.keys is None else list(task.keys)
        is_ours = self.spec.collate_fn is None and not context.loading
        if isinstance(error, UnevenBatchError) and is_ours and error.position < len(keys):
            pair = f"{keys[0]!r} and {keys[error.position]!r}"
            error.args = (f"{error} These are samples {pair}.",)
        add_note(error, f"Raised {where}.")


def _load_seeded(seeding: Seeding | None, load: Load, keys: Any, context: SampleContext) -> Any:
    """A batch loader takes all the keys at once, so it is the batch that may be loaded again."""

    def begin_again(_: Any) -> None:
        context.offset = context.watch.cached_samples = 0

    return load(keys) if seeding is None else seeding.load(load, begin_again, keys)


def _load_copy(load_many: Load, keys: Any) -> Any:
    return load_many(copy.copy(keys))  # The dataset may change the list that it is given.


def _load_alone(load_many: Load, key: Any) -> Any:
    return load_many([key])[0]


def _load_row(batch_loader: BatchLoader, key: Any, context: SampleContext) -> Any:
    with context.for_this_sample() as single:
        if has_samples(batch_loader):
            return batch_loader.load_samples([key], single)[0]
        columns = batch_loader.load([key], single, np.empty)
    row = tuple(column[0] for column in columns)
    return row[0] if type(columns) is SingleColumn else row


class _CpuClock:
    """One thread's CPU time. Reading it can cost the thread its turn, so that is done rarely."""

    def __init__(self) -> None:
        self._last = thread_time()
        self._due = 0.0

    def used(self) -> float:
        if (now := perf_counter()) < self._due:
            return 0.0
        before, self._last, self._due = self._last, thread_time(), now + 0.02
        # It can run backwards if a loader without workers is passed between threads.
        return max(self._last - before, 0.0)
