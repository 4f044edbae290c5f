"""One pass over a stream of tasks: a bounded window of them, driven by the consumer."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from dataloader.core.errors import DataLoaderError, WorkerTimeoutError
from dataloader.core.fetch import Job
from dataloader.core.options import Options
from dataloader.core.task import Task
from dataloader.engine.crew import Crew
from dataloader.engine.lifecycle import Scope
from dataloader.workers import new_pool
from dataloader.workers.protocol import Result, Session, Stopped


class Run:
    """Delivers batches in the order of their tasks.

    Any exception lets the workers go, since a stored traceback may keep the iterator alive.
    The undelivered tasks stay in the window, and a later `take` starts them again.
    """

    def __init__(self, job: Job, tasks: Iterator[Task], options: Options, crew: Crew | None):
        self.scope = Scope(self)
        self._job = job
        self._tasks: Iterator[Task] | None = tasks
        self._options = options
        self._crew = crew
        self._window: deque[tuple[int, Task]] = deque()
        self._issued = 0
        self._ready: dict[int, Result] = {}
        self._session: Session | None = None
        self._pid = os.getpid()
        self._last_words: BaseException | None = None  # raised once the window is empty
        self._closed = False
        self._lock = threading.Lock()

    def start(self) -> None:
        """Begin to prefetch."""
        try:
            self._top_up(self._options.ahead)
            if self._window:
                self._connect()
        except BaseException:
            self._let_go()
            raise

    def take(self) -> Any:
        try:
            with self._lock:
                try:
                    return self._advance()
                except BaseException:
                    self._let_go()
                    raise
        finally:
            if self._closed:
                self.close()

    def abort(self, why: str | None = None) -> None:
        """Deliver nothing more. With a reason, an unfinished run says so instead of just ending."""
        if why and not self._closed and (self._window or self._tasks is not None):
            self._last_words = DataLoaderError(why)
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

    def _advance(self) -> Any:
        self._top_up(max(1, self._options.ahead))
        if not self._await_first():
            self._finish()
            try:
                raise self._last_words or StopIteration
            finally:
                self._last_words = None
        number, _ = self._window.popleft()
        _, batch, error = self._ready.pop(number)
        if error is not None:
            try:
                raise error
            finally:
                del error  # or this frame and its traceback would keep each other alive
        self._top_up(self._options.ahead)
        if self._tasks is None and not self._window:
            self._finish()
        return batch

    def _top_up(self, size: int) -> None:
        while len(self._window) < size and self._tasks is not None and not self._closed:
            try:
                task = next(self._tasks)
            except StopIteration:
                self._tasks = None
            except Exception as error:
                self._tasks, self._last_words = None, error
            except BaseException:
                why = "the sampler was interrupted, so this epoch cannot be finished"
                self._tasks, self._last_words = None, DataLoaderError(why)
                raise
            else:
                self._window.append((self._issued, task))
                self._issued += 1
                if self._session is not None and self._pid == os.getpid():
                    self._submit(self._session, *self._window[-1])

    def _await_first(self) -> bool:
        """Wait until the first task has its result. False if there is nothing to deliver."""
        timeout = self._options.timeout
        deadline = time.monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)
        while self._window and not self._closed:
            number, task = self._window[0]
            if number in self._ready:
                return True
            if self._session is None or self._pid != os.getpid():
                self._connect()
                continue  # `close` may have come before the scope held the new workers
            left = max(0.0, deadline - time.monotonic()) if timeout else None
            try:
                if not self._collect(self._session, left):
                    worker = self._worker_for(number)
                    raise WorkerTimeoutError(
                        f"DataLoader timed out after {timeout:g} seconds, waiting for worker "
                        f"{worker} to load samples {task.keys}. {self._session.describe(worker)}"
                    )
            except Stopped:
                self._let_go()
        return False

    def _collect(self, session: Session, timeout: float | None) -> bool:
        result = session.receive(timeout)
        if result is not None:
            self._ready[result.number] = result
        return result is not None

    def _connect(self) -> None:
        self._let_go()
        if self._crew is not None:
            pool = self._crew.pool()
        else:
            pool = new_pool(self._options)
            self.scope.add(pool)
        session = pool.open(self._job)
        self.scope.add(session.stop)
        self._session, self._pid = session, os.getpid()
        for number, task in self._window:
            self._submit(session, number, task)

    def _submit(self, session: Session, number: int, task: Task) -> None:
        session.submit(self._worker_for(number), number, task)

    def _worker_for(self, number: int) -> int:
        # Fixed in advance, so that a worker's own state never depends on timing.
        return number % max(1, self._options.num_workers)

    def _let_go(self) -> None:
        self.scope.close()
        self._session = None
        self._ready.clear()

    def _finish(self) -> None:
        self._let_go()
        self._window.clear()
        self._tasks = self._crew = None
