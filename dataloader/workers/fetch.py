"""From a task to a batch and its report: the work that a worker does, on any backend."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from dataloader.core import stateful
from dataloader.core.batch_loader import Allocate, BatchLoader
from dataloader.core.cancellation import Cancellable, Cancelled, IsCancelled
from dataloader.core.context import SampleContext
from dataloader.core.errors import DataLoaderError, UnevenBatchError, add_note
from dataloader.core.machine import allowed_cores
from dataloader.core.passes import present_pass
from dataloader.core.spec import WorkerSpec
from dataloader.core.tally import Tally, timing
from dataloader.core.tasks import Report, Result, Saved, StreamNews, Task, WorkerState
from dataloader.core.unsupported import Unsupported
from dataloader.core.worker_info import WorkerInfo, is_thread, this_worker
from dataloader.fusion.cached.access import CacheAccess
from dataloader.workers.ahead import ReadAhead
from dataloader.workers.batch_maker import BatchMaker, Loaded
from dataloader.workers.caching import caching
from dataloader.workers.draws import WorkerDraws
from dataloader.workers.fusing import WorkerFusing
from dataloader.workers.opencv import OpenCvStandIns
from dataloader.workers.route import Route, make_route
from dataloader.workers.seeding import SampleSeeding
from dataloader.workers.stacking import Stacking
from dataloader.workers.stream import StreamEnd
from dataloader.workers.stream_reader import StreamReader
from dataloader.workers.timing import StepTimer
from dataloader.workers.usage import UsageMeter

_NOTHING = nullcontext()


def call_worker_init_fn(spec: WorkerSpec, info: WorkerInfo) -> None:
    if spec.worker_init_fn is None:
        return
    outer = this_worker.info
    this_worker.info = info
    try:
        spec.worker_init_fn(info.id)
    except (StopIteration, SystemExit) as error:
        raise DataLoaderError(f"{type(error).__name__} while starting worker {info.id}") from error
    finally:
        this_worker.info = outer


def batch_result(number: int, batch: Any, report: Report) -> Result:
    skipped = bool(report.failures) and not report.samples
    return Result(number, batch, report=report, skipped=skipped)


def end_result(number: int, saved: Saved, news: StreamNews | None) -> Result:
    return Result(number, ended=True, report=Report(stage_seconds={}, saved=saved, stream=news))


class Fetcher:
    """One worker's part in one session. `info` is None if the loop loads for itself."""

    def __init__(
        self,
        spec: WorkerSpec,
        info: WorkerInfo | None,
        fusing: WorkerFusing | None = None,
        draws: WorkerDraws | None = None,
    ) -> None:
        self.spec = spec
        self.info = info
        self.reader = StreamReader(spec, info, draws)
        self._fusing = fusing
        self._draws = draws  # A worker with a process to itself has this, unless there is a `seed`.
        has_process = fusing is not None and fusing.has_process
        self._stacking = Stacking() if has_process and spec.fuse else None
        self._route: Route | None = None
        self._renews_route = False  # If so, each batch gets one that suits just its own keys.
        self._seeding: SampleSeeding | None = None
        self._read_ahead = ReadAhead(spec.dataset) if spec.reads_ahead else None
        self._is_stateful = stateful.is_stateful(spec.dataset)
        self._is_first_batch = True
        self._timer = StepTimer()
        self._cache = None if spec.cache is None else CacheAccess(spec.cache, spec.iterable)
        self._opencv = OpenCvStandIns(spec)
        self._meter = UsageMeter()

    @property
    def may_draw(self) -> bool:
        return self._route is None or self._route.may_draw

    def choose_route(self, offer: BatchLoader | Unsupported) -> Route:
        """Fix how samples are loaded.

        By default that waits for the first task, because `worker_init_fn` may change the dataset.
        """
        route = self._route = make_route(self.spec, offer)
        # The user's code may change the transform between two batches, as it can with torch.
        # Threads keep their route, or their batches would depend on timing.
        self._renews_route |= self.info is None or (route.may_draw and self._fusing is not None)
        # Threads share all generators, so nothing can be done about those.
        needs_seeding = route.may_draw and self.spec.seeded and not is_thread(self.info)
        if needs_seeding and self._seeding is None:
            self._seeding = SampleSeeding(self.spec, self.info)
        return route

    def run(
        self, number: int, task: Task, cancelled: IsCancelled, allocate: Allocate
    ) -> Result | None:
        """Do a task whose result stays in this process. Return None if it was cancelled."""
        try:
            return batch_result(number, *self.fetch(task, cancelled, allocate))
        except Cancelled:
            return None
        except StreamEnd as end:
            return end_result(number, end.saved, end.news)
        except Exception as error:
            return Result(number, error=error)

    def fetch(self, task: Task, cancelled: IsCancelled, allocate: Allocate) -> tuple[Any, Report]:
        self._timer.add_credit(task.timing_credit)
        outer = this_worker.info
        outer_pass = present_pass.value
        present_pass.value = self.spec.pass_of(task.epoch, task.loader_seed)
        try:
            route = self._route_for(task)
            this_worker.info = self.info or outer
            with Cancellable(cancelled), self._seeding or _NOTHING:
                if task.resume is not None:
                    task = self._resume(task, task.resume, route)
                return self._fetch(task, route, allocate)
        finally:
            present_pass.value = outer_pass
            this_worker.info = outer

    def _route_for(self, task: Task) -> Route:
        route = self._route
        if route is None:
            return self.choose_route(self.spec.batch_loader())
        if self._renews_route and route.batch_loader is not None:
            return self.choose_route(self.spec.batch_loader([*task.keys, *task.fallback_keys]))
        return route

    def _resume(self, task: Task, state: WorkerState, route: Route) -> Task:
        """Bring the dataset to a checkpoint's place, and return what is left to do of the task."""
        if not self.spec.iterable:
            stateful.restore_dataset(self.spec.dataset, state.saved)
            return task
        if state.saved is not None:  # The stream takes its state when it begins.
            return task
        task = task._replace(resume=None)
        earlier = task._replace(is_compared=False)
        self.reader.replay(state, partial(self._fetch, earlier, route, np.empty))
        return task

    def _fetch(self, task: Task, route: Route, allocate: Allocate) -> tuple[Any, Report]:
        pinning = self.spec.pinning
        self._meter.begin_batch()
        context = SampleContext(task.seed, task.seed_age, task.position, self.spec.seeded)
        with Tally() as tally, context:
            try:
                downloaded_before = self._start_reads(task)
                if pinning is not None:
                    pinning.set_up_thread()
                    allocate = pinning.allocate
                task = route.with_inner_keys(task)
                with self._caching(task, route), self._for_opencv(route):
                    loaded = self._load(task, route, context, allocate)
                tally.cached_samples += downloaded_before
                batch = loaded.batch
                if pinning is not None:
                    with timing("pin"):
                        batch = pinning.pin(batch)
                return batch, self._report(task, loaded, context, tally)
            except (Exception, SystemExit) as error:
                self._explain(error, task, route, context)
                raise

    def _caching(self, task: Task, route: Route) -> AbstractContextManager[None]:
        if self._cache is None:
            return _NOTHING
        # Only the user's code can draw, and only that needs the stand-ins.
        return caching(self._cache, task.is_first_pass, runs_users_code=route.may_draw)

    def _for_opencv(self, route: Route) -> AbstractContextManager[None]:
        is_fusing = self._fusing is not None and self._fusing.is_on
        is_wanted = route.may_draw and (is_fusing or self._cache is not None)
        return self._opencv.block() if is_wanted else _NOTHING

    def _start_reads(self, task: Task) -> int:
        if self._read_ahead is None:
            return 0
        with timing("read"):
            return self._read_ahead.advance(task)

    def _load(self, task: Task, route: Route, context: SampleContext, allocate: Allocate) -> Loaded:
        draws = self._draws
        watches_draws = draws is not None and route.may_draw and not draws.is_idle
        maker = BatchMaker(
            spec=self.spec,
            context=context,
            allocate=allocate,
            timer=self._timer,
            sample_seeding=draws if watches_draws else self._seeding,
            collation_seeding=self._seeding or draws,
            checks_room=self._is_first_batch,
            stacking=self._stacking,
        )
        if self._fusing is not None:
            self._fusing.begin_batch(task, context, allocate)
        try:
            if task.keys is None:
                return maker.from_stream(task, self.reader, self._seeding)
            return maker.from_keys(task, route)
        finally:
            if self._fusing is not None:
                self._fusing.end_batch(context)

    def _report(self, task: Task, loaded: Loaded, context: SampleContext, tally: Tally) -> Report:
        saved = news = None
        if task.keys is None:
            saved = self.reader.stream.save()
            news = self.reader.news()
        elif self._is_stateful:
            saved = stateful.save([self.spec.dataset])
        has_one_key = not self.spec.batched and task.keys is not None
        is_first = self._is_first_batch
        self._is_first_batch = False
        return Report(
            stage_seconds=tally.watch.read(),
            samples=loaded.samples,
            cached_samples=tally.cached_samples,
            listed_samples=count_listed(task.keys[0]) if has_one_key else 0,
            usage=self._meter.end_batch(),
            step_seconds=self._timer.take_seconds() or tally.step_seconds,
            timing_debt=self._timer.take_debt(),
            images=tally.images if tally.images.is_worth_reporting else None,
            cores=allowed_cores() if is_first else None,
            failures=loaded.failures,
            saved=saved,
            position=context.position,
            stream=news,
            findings=None if self._fusing is None else self._fusing.new_findings(),
        )

    def _explain(
        self, error: BaseException, task: Task, route: Route, context: SampleContext
    ) -> None:
        what = f"sample {context.key!r}" if context.loading else str(task)
        where = f"while loading {what} of {type(route.dataset).__name__}"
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


def count_listed(key: Any) -> int:
    """Count the indices in a key that is a list or an array of them. Any other key gives 0."""
    is_array = getattr(key, "ndim", None) == 1
    return len(key) if is_array or type(key) in (list, range) else 0
