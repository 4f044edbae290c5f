"""No workers: a task runs in the caller, when its result is asked for."""

from collections import deque

from dataloader.core.fetch import Job
from dataloader.core.task import Cancelled, Task
from dataloader.transport.buffers import BufferPool
from dataloader.workers.protocol import Result, Stopped


class _Flag:
    stopped = False

    def signal(self, deadline: float) -> None:
        self.stopped = True

    def wait(self) -> None:
        pass  # no work runs apart from the caller


class InlinePool(_Flag):
    def __init__(self, buffers: BufferPool) -> None:
        self.buffers = buffers

    def open(self, job: Job) -> "InlineSession":
        return InlineSession(self, job)

    def signal(self, deadline: float) -> None:
        super().signal(deadline)
        self.buffers.close()


class InlineSession:
    def __init__(self, pool: InlinePool, job: Job) -> None:
        self.stop = _Flag()
        self._pool = pool
        self._job = job
        self._queue: deque[tuple[int, Task]] = deque()

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._queue.append((number, task))

    def receive(self, timeout: float | None) -> Result:
        if self._stopped():
            raise Stopped
        number, task = self._queue.popleft()
        try:
            return Result(number, self._job.fetch(task, self._stopped, self._pool.buffers.allocate))
        except Cancelled:
            raise Stopped from None
        except Exception as error:
            return Result(number, error=error)

    def describe(self, worker: int) -> str:
        return "It is the calling thread."

    def _stopped(self) -> bool:
        return self.stop.stopped or self._pool.stopped
