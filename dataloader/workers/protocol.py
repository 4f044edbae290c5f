"""What the engine asks of any kind of worker.

A pool is a set of workers. Each run opens its own session on one, so that several runs can
share a pool and never see each other's results. Nothing here assumes shared memory: a job is
handed over once, tasks are plain values addressed to one worker, and results come back in
any order under their task's number.
"""

import itertools
import threading
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from dataloader.core.fetch import Fetcher
from dataloader.core.fill import Allocate
from dataloader.core.job import Job
from dataloader.core.report import Report
from dataloader.core.stream import StreamEnd
from dataloader.core.task import Cancelled, Task


class Result(NamedTuple):
    number: int
    batch: Any = None
    error: BaseException | None = None
    ended: bool = False  # the worker's stream has no more batches
    urgent: bool = False  # the error does not wait for its turn
    report: Report | None = None  # with a batch

    @property
    def empty(self) -> bool:
        """Whether every sample was skipped."""
        return self.report is not None and bool(self.report.failures) and not self.report.samples


def stream_end(number: int, saved: bytes | str | None) -> Result:
    return Result(number, ended=True, report=Report(0, 0, {}, 0.0, saved=saved))


class Stopped(Exception):
    """The session was stopped, so its results will never come."""


class Stoppable(Protocol):
    """What a finalizer holds. It keeps none of the user's objects alive."""

    def signal(self, deadline: float) -> None:
        """Ask the work to end by a `time.monotonic()` deadline. Never blocks or takes a lock."""

    def wait(self) -> None:
        """Return when the work has ended, or at the deadline."""


class Session(Protocol):
    """One run's use of a pool. One thread may submit while another receives."""

    @property
    def stop(self) -> Stoppable:
        """Cancels the session's tasks between samples, and wakes `receive`."""

    def submit(self, worker: int, number: int, task: Task) -> None:
        """Queue a task without blocking. A worker does its tasks in order."""

    def receive(self, timeout: float | None) -> Result | None:
        """The next result to be ready, or None on timeout. Raises `Stopped`."""

    def describe(self, worker: int) -> str:
        """What a worker is doing, for an error message."""


class Pool(Stoppable, Protocol):
    """Stopping a pool ends its workers and frees its memory."""

    @property
    def stopped(self) -> bool: ...

    def open(self, job: Job, seed: int) -> Session:
        """Begin a run, starting whichever workers are missing with this seed."""


class _Ending(Protocol):
    def is_over(self) -> bool: ...


class Mailbox:
    """Where other threads leave a session's results. None stands for "stopped"."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Result | None] = SimpleQueue()

    def receive(self, link: "_Ending", timeout: float | None) -> Result | None:
        try:
            if not link.is_over() and (result := self.queue.get(timeout=timeout)) is not None:
                return result
        except Empty:
            return None
        raise Stopped


class Link:
    """The side of a session that other threads and finalizers hold.

    It refers to the job and the results weakly. Otherwise a dataset or `collate_fn` that refers
    to the loader would keep both alive for ever.
    """

    _ids = itertools.count()

    def __init__(self, pool: Pool, job: Job, mailbox: Mailbox) -> None:
        self.id = next(self._ids)
        self.cancelled = False
        self.deadline = 0.0
        self.job = weakref.ref(job)
        self._pool = pool
        self._mailbox = weakref.ref(mailbox)

    def is_over(self) -> bool:
        return self.cancelled or self._pool.stopped

    def post(self, result: Result | None) -> None:
        if (mailbox := self._mailbox()) is not None:
            mailbox.queue.put(result)

    def signal(self, deadline: float) -> None:
        self.deadline = deadline
        self.cancelled = True
        self.post(None)

    def wait(self) -> None:
        pass


def until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def attempt(
    fetcher: Fetcher, number: int, task: Task, cancelled: Callable[[], bool], allocate: Allocate
) -> Result | None:
    """Do a task in this process. None if it was cancelled."""
    try:
        batch, report = fetcher.fetch(task, cancelled, allocate)
        return Result(number, batch, report=report)
    except Cancelled:
        return None
    except StreamEnd as end:
        return stream_end(number, end.saved)
    except Exception as error:
        return Result(number, error=error)


class _Role(threading.local):
    is_worker = False


# True on the library's own threads, where a finalizer must not wait.
role = _Role()
