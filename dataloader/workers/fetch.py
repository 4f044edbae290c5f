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
from dataloader.core.tasks import Cancelled, Report, Result, SampleFailure, Saved, Task
from dataloader.sampling import stateful
from dataloader.sampling.context import SampleContext, WorkerInfo, current, is_thread
from dataloader.sampling.samplers import tell_epoch
from dataloader.sampling.wrappers import epoch_listeners
from dataloader.workers.ahead import ReadAhead
from dataloader.workers.checks import check_room, holds_none, none_error, require_collatable
from dataloader.workers.fusing import WorkerFusing
from dataloader.workers.recovery import load_with_recovery
from dataloader.workers.seeding import Seeding
from dataloader.workers.stream import Stream, StreamEnd
from dataloader.workers.timing import StepTimer

# This is the number of samples, their batch, and the samples that have failed.
Loaded = tuple[int, Any, Sequence[SampleFailure]]
Check = Callable[[], bool]
Load = Callable[[Any], Any]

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


def end_result(number: int, saved: Saved) -> Result:
    return Result(number, ended=True, report=Report(0, 0, {}, 0.0, saved=saved))


class Fetcher:
    """One worker's part in one session. `info` is None if the loop loads for itself."""

    def __init__(
        self,
        spec: WorkerSpec,
        info: WorkerInfo | None,
        is_fresh: bool = True,
        fusing: WorkerFusing | None = None,
    ) -> None:
        self.spec, self.info = spec, info
        self._fusing = fusing  # Only a worker with a process to itself has this.
        self._is_fresh = is_fresh  # If not, the worker's copy of the dataset has been used before.
        self.stream = Stream(spec)
        self._batch_loader: BatchLoader | Unsupported | None = None
        self._renews_route = False  # If so, each batch gets one that suits just its own keys.
        self._is_stateful = stateful.is_stateful(spec.dataset)
        self._cpu_clock: _CpuClock | None = None  # The thread that it measures has to make it.
        self._dataset_epoch: int | None = None
        self._seeding: Seeding | None = None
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
        is_plain = isinstance(batch_loader, Unsupported)
        may_draw = isinstance(batch_loader, Unsupported) or not batch_loader.library_only
        may_draw |= self.spec.collate_fn is not None
        # The user's code may change the transform between two batches, as it can with torch.
        # Threads keep their route, or their batches would depend on timing.
        self._renews_route |= self.info is None or (may_draw and self._fusing is not None)
        is_watched = self.spec.watched and self._is_fresh and self._is_first_batch
        # Threads share all generators, so nothing can be done about those.
        has_work = not is_thread(self.info) and (self.spec.seeded or is_watched)
        if may_draw and has_work and self._seeding is None:
            self._seeding = Seeding(self.spec, self.info, is_plain)

    def run(self, number: int, task: Task, cancelled: Check, allocate: Allocate) -> Result | None:
        """Do a task whose result stays in this process. Return None if it was cancelled."""
        try:
            return batch_result(number, *self.fetch(task, cancelled, allocate))
        except Cancelled:
            return None
        except StreamEnd as end:
            return end_result(number, end.saved)
        except Exception as error:
            return Result(number, error=error)

    def fetch(self, task: Task, cancelled: Check, allocate: Allocate) -> tuple[Any, Report]:
        if task.dataset_epoch is not None and task.dataset_epoch != self._dataset_epoch:
            self._dataset_epoch = task.dataset_epoch
            tell_epoch(epoch_listeners(self.spec.dataset), task.dataset_epoch)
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
                    batches, task = task.resume.batches, task._replace(resume=None)
                    self._fast_forward(task, batches, cancelled)
                return self._fetch(task, cancelled, allocate)
        finally:
            current.worker = outer

    def _fast_forward(self, task: Task, batches: int, cancelled: Check) -> None:
        """Make and drop whole batches, since `collate_fn` may draw from the generators too."""
        for done in range(batches):
            try:
                self._fetch(task, cancelled, np.empty)
            except StreamEnd:
                raise DataLoaderError(
                    f"cannot resume after {batches} batches of {type(self._dataset).__name__}: "
                    f"it now ends after {done}"
                ) from None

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
                if task.keys is None:
                    saved = self.stream.save()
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
                drawn: Sequence[tuple[str, int]] = ()
                if (seeding := self._seeding) is not None:
                    drawn = seeding.report()
                    self._seeding = None if seeding.is_idle else seeding
                images = watch.images.report() if watch.images else ()
                steps = watch.steps
                if "dataset" in watch.seconds:
                    steps = self._timer.end_batch(watch.seconds["dataset"])
                news = failures, saved, context.position, cores, drawn, images, [*steps.items()]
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
        # Each worker has a range of positions, and so of random streams, to itself.
        stream, first_position = self.stream, (self.info.id if self.info else 0) << 40
        seed_globals = None
        if (seeding := self._seeding) is not None:
            seed_globals, context.before_sample = seeding.globals, seeding.before_sample
        if task.lap != stream.lap:
            context.position = first_position
            if seed_globals is not None:
                seed_globals(context.seed())
            stream.begin(task.lap, task.resume)
        context.position = first_position + stream.taken
        # A stream without a state may keep its workers in step through a global generator.
        if seed_globals is not None and stream.state_holders and stream.taken:
            seed_globals(context.seed())
        samples = stream.take(context, self._timer.if_due(next))
        places = range(stream.taken - len(samples), stream.taken)
        return len(samples), self._collate(samples, places, context, allocate), ()

    def _load(self, task: Task, context: SampleContext, allocate: Allocate) -> Loaded:
        spec, keys = self.spec, task.keys
        batch_loader = None if isinstance(self._batch_loader, Unsupported) else self._batch_loader
        seeding = self._seeding
        load, load_batch = self._loads if seeding is None else self._seeded_loads(seeding, context)
        if batch_loader is None:
            load, load_batch = (
                self._timer.if_due(load),
                load_batch and self._timer.if_due(load_batch),
            )
        strict, samples = spec.on_error == "raise", None
        try:
            if isinstance(batch_loader, SampleLoader) and spec.collate_fn is not None:
                samples = batch_loader.load_samples(keys, context)
            elif batch_loader is not None:
                context.wants_levels = spec.sends_levels
                columns, adapter = batch_loader.load(keys, context, allocate), spec.adapter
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
                sample = _load_row(batch_loader, key, context)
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

    def _seeded_loads(self, seeding: Seeding, context: SampleContext) -> tuple[Load, Load | None]:
        load, load_batch = self._loads
        context.seed_globals, context.before_sample = seeding.globals, seeding.before_sample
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
        if self._seeding is not None:
            self._seeding.before_collation(context)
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
