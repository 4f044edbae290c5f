"""What the engine asks of any kind of worker.

A pool is a set of workers. Each iterator opens its own session on one, so that several can share
a pool and never see each other's results. Nothing here assumes shared memory: the dataset is
handed over once, tasks are plain values addressed to one worker, and results come back in any
order under their task's number.
"""

from math import inf
from typing import Protocol

from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Result, Task
from dataloader.workers.changes.patches import Update


class Stopped(Exception):
    """The session was stopped, so its results will never come."""


class Stoppable(Protocol):
    """What a finalizer holds. It keeps none of the user's objects alive."""

    def signal(self, deadline: float) -> None:
        """Ask the work to end by a `time.monotonic()` deadline, without blocking or locking."""

    def wait(self, latest: float = inf) -> None:
        """Return when the work has ended, at the deadline, or at `latest` if that is sooner."""


class Session(Protocol):
    """One iterator's use of a pool. One thread may submit while another receives."""

    @property
    def stop(self) -> Stoppable:
        """This cancels the session's tasks between samples, and wakes `receive`."""

    def submit(self, worker: int, number: int, task: Task) -> None:
        """Queue a task without blocking. A worker does its tasks in order."""

    def receive(self, timeout: float | None) -> Result | None:
        """Return the next result to be ready or None on timeout, or raise `Stopped`."""

    def describe(self, worker: int) -> str:
        """Say what a worker is doing, for an error message."""


class WorkerView(Protocol):
    """A worker as a program may find it in the `_workers` of torch's iterator."""

    def is_alive(self) -> bool: ...

    def terminate(self) -> None: ...

    def join(self, timeout: float | None = None) -> None: ...


class Pool(Stoppable, Protocol):
    """Stopping a pool ends its workers and frees its memory."""

    @property
    def stopped(self) -> bool: ...

    def open(self, spec: WorkerSpec, seed: int) -> Session:
        """Begin a session, and start whichever workers are missing with this seed."""

    def update(self, update: Update) -> bool:
        """Change the workers' copies of the dataset, between sessions. False leaves them unfit."""

    def generator_states(self) -> dict[int, str]:
        """Between sessions, ask each worker with global generators of its own for their states."""

    def views(self) -> list[WorkerView]:
        """List the workers that are processes of this machine."""


class SharingPool:
    """What a pool does whose workers use the loader's own dataset and generators."""

    def update(self, update: Update) -> bool:
        return True

    def generator_states(self) -> dict[int, str]:
        return {}

    def views(self) -> list[WorkerView]:
        return []
