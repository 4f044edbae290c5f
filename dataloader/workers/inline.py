"""Without workers, a task runs in the caller when its result is asked for."""

from collections import deque
from math import inf

from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Result, Task
from dataloader.workers import fusing
from dataloader.workers.fetch import Fetcher
from dataloader.workers.mailbox import MailboxSession, SessionHandle
from dataloader.workers.protocol import SharingPool, Stopped
from dataloader.workers.transport.buffers import BufferPool


class InlinePool(SharingPool):
    def __init__(self, buffers: BufferPool) -> None:
        self.buffers = buffers
        self.stopped = False

    def open(self, spec: WorkerSpec, seed: int) -> "InlineSession":
        return InlineSession(self, spec)

    def signal(self, deadline: float) -> None:
        self.stopped = True
        self.buffers.close()

    def wait(self, latest: float = inf) -> None:
        pass  # No work runs apart from the caller.


class InlineSession(MailboxSession):
    def __init__(self, pool: InlinePool, spec: WorkerSpec) -> None:
        super().__init__(spec)
        self.stop = SessionHandle(pool, self)
        self._allocate = pool.buffers.allocate
        self._fetcher = Fetcher(spec, None, _fusing_for(spec))
        if spec.iterable and not (spec.seeded or spec.resuming):
            self._fetcher.reader.begin_early()
        self._queue: deque[tuple[int, Task]] = deque()

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._queue.append((number, task))

    def receive(self, timeout: float | None) -> Result:
        if not self.stop.is_over():
            number, task = self._queue.popleft()
            result = self._fetcher.run(number, task, self.stop.is_over, self._allocate)
            if result:
                try:
                    return result
                finally:
                    del result  # An error's traceback reaches this frame, and would keep it.
        raise Stopped

    def describe(self, worker: int) -> str:
        return "It is the calling thread."


def _fusing_for(spec: WorkerSpec) -> fusing.WorkerFusing | None:
    if not fusing.fuses_without_workers:
        return None
    # The pool reuses no memory that a dataset has kept.
    return fusing.WorkerFusing(spec, abandon=lambda batch: None, has_process=False)
