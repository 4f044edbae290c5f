"""One iteration of a loader, driven by the consumer."""

import os
import threading
import time
from typing import Any

from dataloader.core.errors import DataLoaderError, WorkerTimeoutError
from dataloader.core.options import Options
from dataloader.core.report import Report
from dataloader.core.task import Task, mix
from dataloader.engine.crew import Crew
from dataloader.engine.lifecycle import FAREWELL, Scope
from dataloader.engine.progress import Progress
from dataloader.engine.recipe import Recipe
from dataloader.engine.skips import Tally
from dataloader.engine.stats import Meter
from dataloader.engine.window import Window
from dataloader.workers import new_pool
from dataloader.workers.protocol import Result, Session, Stopped
from dataloader.workers.stage import StagedSession


class Run:
    """Sends a window's tasks to workers and delivers their batches.

    Any exception lets the workers go, since a stored traceback may keep the iterator alive.
    The undelivered tasks stay in the window, and a later `take` starts them again.
    """

    def __init__(
        self,
        recipe: Recipe,
        window: Window,
        options: Options,
        crew: Crew | None,
        meter: Meter,
        tally: Tally,
        progress: Progress,
    ) -> None:
        self.scope = Scope(self)
        self._meter, self._tally, self.progress = meter, tally, progress
        self._failed: tuple[int, int] | None = None  # a task and its worker
        self._job, self._last_steps = recipe.job, recipe.finish
        self._window = window
        self._options = options
        self._crew = crew
        self._ready: dict[int, Result] = {}
        self._session: Session | None = None
        self._pid = 0  # of the process that last opened a session
        self._closed = False
        self._waiting = False
        self._lock = threading.Lock()

    @property
    def closed(self) -> bool:
        return self._closed

    def start(self) -> None:
        """Begin to prefetch."""
        try:
            if self._options.ahead or self._job.stream:
                self._top_up()
            if self._window.tasks:
                self._connect()
        except BaseException:
            self._let_go()
            raise

    def take(self) -> Any:
        try:
            with self._lock:
                return self._deliver()
        finally:
            if self._closed:
                self.close()

    def abort(self, why: str | None = None) -> None:
        """Deliver nothing more. With a reason, an unfinished run says so instead of just ending."""
        if why and not self._closed and not self._window.finished:
            self._window.failure = DataLoaderError(why)
        self._closed = True

    def close(self) -> None:
        self.abort()
        self.scope.close()
        # If a `take` is under way, it has just been woken and will come back here.
        if self._lock.acquire(blocking=False):
            try:
                self._finish()
            finally:
                self._lock.release()

    def _deliver(self) -> Any:
        asked = time.perf_counter()
        try:
            _, batch, error, *_, report = self._advance()
            if error is None:
                batch = self._last_steps.hand_over(batch)
        except BaseException:
            if not self._waiting:  # a task or a batch may have been in hand
                self._window.abandon()
                self._window.failure = DataLoaderError(
                    "this iterator was interrupted at a point where it cannot go on"
                )
            self._waiting = False
            self._let_go()
            raise
        if report is not None:
            self._meter.add(report, asked)
        if error is None:
            return batch
        if self._options.ahead:
            self._let_go()
        try:
            raise error
        finally:
            del error  # or this frame and its traceback would keep each other alive

    def _advance(self) -> Result:
        window, progress = self._window, self.progress
        if self._failed is not None and not self._closed:  # the loop goes on without that batch
            progress.deliver(Result(self._failed[0]), self._failed[1])
            self._failed = None
        while True:
            self._top_up()
            self._waiting = True
            number = self._await()
            self._waiting = False
            if number is None:
                progress.finished |= not (self._closed or window.failure or window.broken)
                self._finish()
                return Result(-1, error=window.take_failure() or self._verdict() or StopIteration())
            result, (worker, task) = self._ready.pop(number), window.tasks[number]
            try:
                window.settle(number, result.ended)
                if result.report is not None and (refusal := self._verdict(task, result.report)):
                    result = Result(number, error=refusal)
                    del refusal
                if result.error is None:
                    progress.deliver(result, worker)
                else:
                    self._failed = number, worker
                if not result.ended and not result.empty:
                    if self._options.ahead:
                        self._top_up()
                    if window.finished:
                        self._finish()
                    return result
            finally:
                del result  # an inline error's traceback reaches this frame

    def _verdict(self, task: Task | None = None, report: Report | None = None) -> Exception | None:
        """Count a batch's failed samples, or without one the epoch's. Is it too many?"""
        try:
            if self._job.on_error == "raise" or self._closed:
                return None
            if task is None or report is None:
                self._tally.close_lap()
            else:
                self._tally.add(task, report)
        except (DataLoaderError, Warning) as error:
            return error.with_traceback(None)
        return None

    def _top_up(self) -> None:
        while not self._closed and (number := self._window.issue()) is not None:
            if self._session is not None and self._pid == os.getpid():
                self._submit(self._session, number)

    def _await(self) -> int | None:
        """Wait for a result that is due, and return its number. None if there will be none."""
        timeout, tasks = self._options.timeout, self._window.tasks
        deadline = time.monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)
        while tasks and not self._closed:
            first: int = next(iter(tasks))
            if first in self._ready:
                return first
            if self._session is None or self._pid != os.getpid():
                self._connect()
                continue  # `close` may have come before the scope held the new workers
            try:
                number = self._receive(max(0.0, deadline - time.monotonic()) if timeout else None)
            except Stopped:
                self._let_go()
                continue
            if number is None:
                worker, task = tasks[first]
                raise WorkerTimeoutError(
                    f"DataLoader timed out after {timeout:g} seconds, waiting for worker "
                    f"{worker} to load {task}. {self._session.describe(worker)}"
                )
            if self._ready[number].urgent or not self._options.in_order:
                return number
        return None

    def _receive(self, timeout: float | None) -> int | None:
        assert self._session is not None
        if (result := self._session.receive(timeout)) is None:
            return None
        try:
            self._ready[result.number] = result
            return result.number
        finally:
            del result  # an inline error's traceback reaches this frame

    def _connect(self) -> None:
        self._let_go()
        if self._job.stream and self._pid:
            self._window.abandon(
                "an iterable dataset cannot go on after its workers were stopped by an error, "
                "a timeout, an interrupt or a fork; start a new loop"
            )
            return
        if self._crew is not None:
            pool = self._crew.pool()
        else:
            pool = new_pool(self._options)
            self.scope.add(pool)
        session = pool.open(self._job, self._seed())
        self.scope.add(session.stop)
        if self._options.staged:
            session = StagedSession(session, self._job, self._last_steps, self._options)
            self.scope.add(session.stop)
        self._session, self._pid = session, os.getpid()
        for number in self._window.tasks:
            self._submit(session, number)

    def _seed(self) -> int:
        """For new workers. Those that join later must not repeat the first ones' numbers."""
        _, task = next(iter(self._window.tasks.values()))
        if not (task.position or task.epoch or task.lap):
            return task.seed
        return mix(task.seed, task.epoch, task.position)

    def _submit(self, session: Session, number: int) -> None:
        worker, task = self._window.tasks[number]
        session.submit(worker, number, task)

    def _let_go(self) -> None:
        self.scope.close()
        self._session = None
        self._ready.clear()

    def _finish(self) -> None:
        if self._window.finished and not self._closed:
            self.scope.close(FAREWELL)
        self._let_go()
        self._window.abandon()
        self._crew = None
