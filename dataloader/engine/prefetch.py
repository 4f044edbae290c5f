"""Sending one iterator's tasks to the workers, and taking their results in order.

All of this runs inside the loop's own call of `next`. So the sampler draws at the same moments in
every run, and no thread of ours holds the dataset or the iterator, which could then never be
collected. `close` alone may come from any thread, even from a finalizer, and so never waits for the
lock.
"""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple

from dataloader.core.errors import DataLoaderError, WorkerTimeoutError
from dataloader.core.seeds import mix_seed
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Report, Result, StreamNews, Task
from dataloader.engine.cache import LoaderCache
from dataloader.engine.config import LoaderConfig
from dataloader.engine.lifecycle import FAREWELL, Scope
from dataloader.engine.persistent import PersistentPool
from dataloader.engine.skips import ErrorBudget
from dataloader.engine.window import Window
from dataloader.resume.tracker import Schedule
from dataloader.stats.collector import StatsCollector
from dataloader.workers import mps
from dataloader.workers.pools import new_pool
from dataloader.workers.postprocessing import SeededDraws, postprocess
from dataloader.workers.protocol import Pool, Session, Stopped, WorkerView
from dataloader.workers.stage import StagedSession


class _FailedTask(NamedTuple):
    number: int
    worker: int


class Prefetcher:
    """Sends one iterator's tasks to workers and delivers their batches. It has no thread.

    Any exception lets the workers go, since a stored traceback may keep the iterator alive.
    The undelivered tasks stay in the window, and a later `take` starts them again.

    Several methods delete a variable that holds an error. The error's traceback reaches their
    frame, and the two would keep each other alive until the next garbage collection.
    """

    def __init__(
        self,
        config: LoaderConfig,
        spec: WorkerSpec,
        schedule: Schedule,
        persistent_pool: PersistentPool | None,
        error_budget: ErrorBudget,
        collector: StatsCollector,
        cache: LoaderCache,
    ) -> None:
        self.scope = Scope(self)
        self.progress = schedule.progress
        self.closed = False
        self.wanted_worker: int | None = None  # If this is set, that worker's results come first.
        self._spec = spec
        self._options = config.options
        self._postprocessor = config.postprocessor
        self._persistent_pool = persistent_pool
        self._error_budget = error_budget
        self._collector = collector
        self._cache = cache
        self._note_draws = schedule.note_draws
        self._released: deque[Result] = deque()  # These batches of a stream were held back.
        self._works_ahead = config.options.tasks_ahead > 0
        self._window = Window(schedule, config.options)
        # A state may hold the global generators, so a worker without one must begin as it did.
        restored = sum(state.saved is not None for state in schedule.worker_states.values())
        self._repeats_seed = 0 < restored < config.options.num_workers
        self._ready: dict[int, Result] = {}
        self._failed_task: _FailedTask | None = None
        self._pool: Callable[[], Pool | None] = lambda: None  # It is held weakly.
        self._session: Session | None = None
        self._session_pid = 0
        self._waiting = False
        self._lock = threading.Lock()

    def start(self) -> None:
        try:
            if self._works_ahead or self._spec.iterable:
                self._top_up()
            if self._window.tasks:
                self._connect()
        except BaseException:
            self._release_workers()
            raise

    def take(self) -> object:
        try:
            with self._lock:
                return self._deliver()
        finally:
            if self.closed:
                self.close()

    def failed_worker(self, awaited: Container[int]) -> int | None:
        """Without waiting, name a worker that has died, or an `awaited` one that has failed."""
        with self._lock:
            with suppress(Stopped):
                while self._session is not None and self._receive(0) is not None:
                    pass
            for number, result in self._ready.items():
                worker = self._window.tasks[number].worker
                if result.urgent or (result.error is not None and worker in awaited):
                    return worker
        return None

    def interrupt(self) -> None:
        """Deliver nothing more, because the loader is closing. An unfinished loop is told so."""
        if not self.closed and not self._window.finished:
            self._window.failure = DataLoaderError(
                "the loader was closed before this iterator was finished"
            )
        self.closed = True

    def close(self) -> None:
        self.closed = True
        self.scope.close()
        # If a `take` is under way, it has just been woken and will come back here.
        if self._lock.acquire(blocking=False):
            try:
                self._finish()
            finally:
                self._lock.release()

    @property
    def has_workers(self) -> bool:
        return self._options.num_workers > 0

    def is_open(self) -> bool:
        return not self.closed and not self._window.finished

    def uses(self, pool: PersistentPool | None) -> bool:
        return pool is not None and self._persistent_pool is pool and not self.closed

    def workers(self) -> list[WorkerView]:
        pool = self._pool()
        return [] if pool is None else pool.views()

    def shut_down(self) -> None:
        """Close, and end persistent workers too."""
        self.close()
        pool = self._pool()
        if pool is not None:
            scope = Scope(self)
            scope.add(pool)
            scope.close()

    def _deliver(self) -> object:
        asked = time.perf_counter()
        try:
            result = self._next_result()
            batch = result.batch
            if result.error is None and self._postprocessor is not None:
                batch = self._postprocessor.hand_over(batch)
        except BaseException:
            if not self._waiting:  # A task or a batch may have been in hand, and is lost.
                self._window.fail("this iterator was interrupted at a point where it cannot go on")
            self._waiting = False
            self._release_workers()
            raise
        if result.report is not None:
            self._collector.add(result.report, asked)
        if result.error is None:
            return batch
        if self._works_ahead:
            self._release_workers()
        try:
            raise result.error
        finally:
            del result

    def _next_result(self) -> Result:
        if self._failed_task is not None and not self.closed:
            # The loop has caught that batch's error and goes on, so the batch now counts as done.
            failed = self._failed_task
            self._failed_task = None
            self.progress.deliver(Result(failed.number), failed.worker)
        while True:
            if self._released and not self.closed:
                return self._released.popleft()
            self._top_up()
            self._waiting = True
            number = self._wait()
            self._waiting = False
            if number is None:
                return self._end_of_loop()
            result = self._settle(number)
            try:
                if not result.ended and not result.skipped:
                    self._look_ahead()
                    return result
            finally:
                del result

    def _end_of_loop(self) -> Result:
        window = self._window
        self.progress.finished |= not (self.closed or window.failure or window.has_failed)
        self._finish()
        return Result(-1, error=window.take_failure() or self._check() or StopIteration())

    def _settle(self, number: int) -> Result:
        """Take a ready task out of the window, and return what the loop gets for it."""
        result = self._ready.pop(number)
        try:
            worker, task = self._window.tasks[number]
            self._window.settle(number, result.ended)
            if result.report is not None and not (result.skipped or result.ended):
                result = self._postprocessed(result, task)
            if result.report is not None:
                result = self._unless_too_many_failed(result, task)
            if result.error is None:
                self.progress.deliver(result, worker)
            else:
                self._failed_task = _FailedTask(number=number, worker=worker)
            if result.report is not None and result.report.stream is not None:
                return self._without_twins(result, result.report.stream, worker)
            return result
        finally:
            del result

    def _postprocessed(self, result: Result, task: Task) -> Result:
        """Without a stage, the work on a finished batch falls to the loop's own thread."""
        postprocessor = self._postprocessor
        if self._options.staged or postprocessor is None or not postprocessor.has_work:
            return result
        transform = None if self._options.seed is None else postprocessor.transform
        draws = None if transform is None else SeededDraws(transform)
        with mps.as_on_a_new_thread():
            return postprocess(postprocessor, task, result, draws)

    def _unless_too_many_failed(self, result: Result, task: Task) -> Result:
        refusal = self._check(task, result.report)
        try:
            return result if refusal is None else Result(result.number, error=refusal)
        finally:
            del refusal

    def _look_ahead(self) -> None:
        """The workers get their next task, or end, before the loop gets its batch."""
        if self._works_ahead:
            self._top_up()
        if self._window.finished and not self._released:
            self._finish()

    def _without_twins(self, result: Result, news: StreamNews, worker: int) -> Result:
        """Return what the loop gets for a stream's result. The rest follows from `_released`."""
        twins = self.progress.twins
        if news.moved and self._note_draws is not None:
            self._note_draws(self.progress, news.moved, result.ended)
        try:
            self._released += twins.to_deliver(result, news, worker)
            if result.ended:
                twins.refuse_doubling(self._spec.dataset)
        except DataLoaderError as error:
            self._window.abandon()
            self._window.failure = error.with_traceback(None)
        return self._released.popleft() if self._released else result._replace(skipped=True)

    def _submit(self, number: int) -> None:
        assert self._session is not None
        worker, task = self._window.tasks[number]
        if task.keys is None and self.progress.twins.is_compared(worker, task.lap):
            task = task._replace(is_compared=True)
        task = self._cache.with_pass(task)
        self._session.submit(worker, number, self._collector.budget.with_credit(task))

    def _check(self, task: Task | None = None, report: Report | None = None) -> Exception | None:
        """Return the error if too many samples have failed, after a batch or at the end."""
        if self._spec.on_error == "raise" or self.closed:
            return None
        try:
            if task is None or report is None:
                self._error_budget.end_epoch()
            else:
                self._error_budget.add(task, report)
        except (DataLoaderError, Warning) as error:
            return error.with_traceback(None)
        return None

    def _top_up(self) -> None:
        while not self.closed and (number := self._window.issue()) is not None:
            if self._session is not None and self._session_pid == os.getpid():
                self._submit(number)

    def _wait(self) -> int | None:
        """Wait for a result that is due and return its number, or None if there will be none."""
        options = self._options
        tasks = self._window.tasks
        timeout = options.timeout if options.num_workers else 0
        deadline = time.monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)
        while tasks and not self.closed:
            first = next(iter(tasks)) if self.wanted_worker is None else self._wanted_task()
            if first in self._ready:
                return first
            if self._session is None or self._session_pid != os.getpid():
                self._connect()
                continue  # `close` may have come before the scope held the new workers.
            try:
                number = self._receive(max(0.0, deadline - time.monotonic()) if timeout else None)
            except Stopped:
                self._release_workers()
                continue
            if number is None:
                worker, task = tasks[first]
                raise WorkerTimeoutError(
                    f"DataLoader timed out after {timeout:g} seconds, waiting for worker "
                    f"{worker} to load {task}. {self._session.describe(worker)}"
                )
            if self._ready[number].urgent or not options.in_order:
                return number
        return None

    def _wanted_task(self) -> int:
        tasks = self._window.tasks
        wanted = (number for number, each in tasks.items() if each.worker == self.wanted_worker)
        return next(wanted, next(iter(tasks)))

    def _receive(self, timeout: float | None) -> int | None:
        assert self._session is not None
        result = self._session.receive(timeout)
        if result is None:
            return None
        try:
            self._ready[result.number] = result
            return result.number
        finally:
            del result

    def _connect(self) -> None:
        """Open a session on new or persistent workers, and send it the window's tasks."""
        self._release_workers()
        window = self._window
        if self._spec.iterable and self._session_pid:
            window.fail(
                "an iterable dataset cannot go on after its workers were stopped by an error, "
                "a timeout, an interrupt or a fork; start a new loop"
            )
            return
        if self._persistent_pool is not None:
            pool = self._persistent_pool.get(self._spec)
        else:
            pool = new_pool(self._options)
            self.scope.add(pool)
        self._pool = weakref.ref(pool)
        session = pool.open(self._spec, self._worker_seed())
        self.scope.add(session.stop)
        if self._options.staged and self._postprocessor is not None:
            session = StagedSession(session, self._spec, self._postprocessor, self._options)
            self.scope.add(session.stop)
        self._session = session
        self._session_pid = os.getpid()
        for number in list(window.tasks):
            self._submit(number)

    def _worker_seed(self) -> int:
        """Workers that start later in a run must not repeat the first workers' numbers."""
        task = next(iter(self._window.tasks.values())).task
        position = 0 if self._repeats_seed and not self._session_pid else task.position
        if not (position or task.seed_age or task.lap):
            return task.seed
        return mix_seed(task.seed, task.seed_age, position)

    def _release_workers(self) -> None:
        self.scope.close()
        self._session = None
        self._ready.clear()

    def _finish(self) -> None:
        if self._window.finished and not self.closed:
            self.scope.close(FAREWELL)
        self._release_workers()
        self._window.abandon()
        self._released.clear()
        self._persistent_pool = None
