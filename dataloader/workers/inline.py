"""No workers: a task runs in the caller, when its result is asked for."""

from collections import deque

from dataloader.core.fetch import Fetcher
from dataloader.core.job import Job
from dataloader.core.task import Task
from dataloader.transport.buffers import BufferPool
from dataloader.workers.protocol import Result, Stopped, attempt


class _Flag:
    stopped = False

    def signal(self, deadline: float) -> None:
        self.stopped = True

    def wait(self) -> None:
        pass  # no work runs apart from the caller


class InlinePool(_Flag):
    def __init__(self, buffers: BufferPool) -> None:
        self.buffers = buffers

    def open(self, job: Job, seed: int) -> "InlineSession":
        return InlineSession(self, job)

    def signal(self, deadline: float) -> None:
        super().signal(deadline)
        self.buffers.close()


class InlineSession:
    def __init__(self, pool: InlinePool, job: Job) -> None:
        self.stop = _Flag()
        self._pool = pool
        self._fetcher = Fetcher(job, None)
        if job.stream and not (job.seeded or job.resuming):
            self._fetcher.stream.begin(0)  # within `iter(loader)`, as with torch
        self._queue: deque[tuple[int, Task]] = deque()

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._queue.append((number, task))

    def receive(self, timeout: float | None) -> Result:
        if not self._stopped():
            number, task = self._queue.popleft()
            allocate = self._pool.buffers.allocate
            if result := attempt(self._fetcher, number, task, self._stopped, allocate):
                try:
                    return result
                finally:
                    del result  # an error's traceback reaches this frame
        raise Stopped

    def describe(self, worker: int) -> str:
        return "It is the calling thread."

    def _stopped(self) -> bool:
        return self.stop.stopped or self._pool.stopped
