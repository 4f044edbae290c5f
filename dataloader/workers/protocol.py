"""What the engine asks of any kind of worker.

A pool is a set of workers. Each run opens its own session on one, so that several runs can
share a pool and never see each other's results. Nothing here assumes shared memory: a job is
handed over once, tasks are plain values addressed to one worker, and results come back in
any order under their task's number.
"""

import threading
from typing import Any, NamedTuple, Protocol

from dataloader.core.fetch import Job
from dataloader.core.task import Task


class Result(NamedTuple):
    number: int
    batch: Any = None
    error: BaseException | None = None


class Stopped(Exception):
    """The session was stopped, so its results will never come."""


class Stoppable(Protocol):
    """What a finalizer holds. It keeps none of the user's objects alive."""

    def signal(self, deadline: float) -> None:
        """Ask the work to end by a `time.monotonic()` deadline. Never blocks or takes a lock."""

    def wait(self) -> None:
        """Return when the work has ended, or at the deadline."""


class Session(Protocol):
    """One run's use of a pool. One thread at a time calls its methods."""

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

    def open(self, job: Job) -> Session:
        """Begin a run, starting whichever workers are missing."""


class _Role(threading.local):
    is_worker = False


# True on the library's own threads, where a finalizer must not wait.
role = _Role()
