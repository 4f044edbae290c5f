"""Workers that are threads of the training process.

An idle thread holds nothing of the user's, and a queued task refers to its job weakly.
Otherwise a dataset or `collate_fn` that refers to the loader would keep both alive for ever.
"""

import sys
import threading
import time
import traceback
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue

from dataloader.core.fetch import Job
from dataloader.core.task import Cancelled, Task
from dataloader.transport.buffers import BufferPool
from dataloader.workers.protocol import Result, Stopped, role


def _until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


class ThreadPool:
    def __init__(self, size: int, buffers: BufferPool) -> None:
        self.stopped = False
        self.workers = [_Worker(id, buffers) for id in range(size)]
        self._buffers = buffers
        self._deadline = 0.0

    def open(self, job: Job) -> "ThreadSession":
        for worker in self.workers:
            worker.make_ready()
        return ThreadSession(self, job)

    def signal(self, deadline: float) -> None:
        self._deadline = deadline
        self.stopped = True
        self._buffers.close()
        for worker in self.workers:
            worker.inbox.put(None)

    def wait(self) -> None:
        for worker in self.workers:
            thread, link = worker.thread, worker.serving
            # A stuck sample is waited for once, not again by each owner that closes.
            deadline = link.deadline if link and link.cancelled else self._deadline
            if thread is not None and thread.ident != threading.get_ident():
                thread.join(_until(min(deadline, self._deadline)))


class ThreadSession:
    def __init__(self, pool: ThreadPool, job: Job) -> None:
        self._pool = pool
        self._job = job  # the link's reference is weak
        self._outbox: SimpleQueue[Result | None] = SimpleQueue()
        self.stop = _Link(pool, job, self._outbox)

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._pool.workers[worker].inbox.put((self.stop, number, task))
        if self._pool.stopped:  # the worker may have left already
            self._outbox.put(None)

    def receive(self, timeout: float | None) -> Result | None:
        if self.stop.is_over():
            raise Stopped
        try:
            result = self._outbox.get(timeout=timeout)
        except Empty:
            return None
        if result is None:
            raise Stopped
        return result

    def describe(self, worker: int) -> str:
        thread = self._pool.workers[worker].thread
        frame = sys._current_frames().get(thread.ident or 0) if thread else None
        if frame is None:
            return "It has ended."
        return "It is here:\n" + "".join(traceback.format_stack(frame)).rstrip()


class _Link:
    """The side of a session that workers and finalizers hold."""

    def __init__(self, pool: ThreadPool, job: Job, outbox: "SimpleQueue[Result | None]") -> None:
        self.cancelled = False
        self.deadline = 0.0
        self.job = weakref.ref(job)
        self._pool = pool
        self._outbox = weakref.ref(outbox)
        self._left: list[SimpleQueue[None]] = [SimpleQueue() for _ in pool.workers]

    def is_over(self) -> bool:
        return self.cancelled or self._pool.stopped

    def post(self, result: Result | None) -> None:
        if (outbox := self._outbox()) is not None:
            outbox.put(result)

    def leave(self, worker: int) -> None:
        if self.cancelled:
            self._left[worker].put(None)

    def signal(self, deadline: float) -> None:
        self.deadline = deadline
        self.cancelled = True
        self.post(None)

    def wait(self) -> None:
        for worker, left in zip(self._pool.workers, self._left, strict=True):
            if worker.serving is self:
                with suppress(Empty):
                    left.put(left.get(timeout=_until(self.deadline)))  # kept for other waiters


class _Worker:
    """A queue of tasks, and the thread that serves it at present."""

    def __init__(self, id: int, buffers: BufferPool) -> None:
        self.inbox: SimpleQueue[tuple[_Link, int, Task] | None] = SimpleQueue()
        self.thread: threading.Thread | None = None
        self.serving: _Link | None = None
        self._id = id
        self._buffers = buffers
        self._set_up = False
        self._handover = threading.Lock()

    def make_ready(self) -> None:
        """Start the thread, or replace one that is stuck in a cancelled sample."""
        link = self.serving
        stuck = link if link and link.cancelled else None
        if stuck:
            stuck.wait()
        with self._handover:
            if self.thread is None or (stuck and self.serving is stuck):
                # A daemon, or exit would wait for a stuck sample.
                thread = threading.Thread(
                    target=self._serve, name=f"dataloader-worker-{self._id}", daemon=True
                )
                thread.start()
                self.thread, self.serving, self._set_up = thread, None, False

    def _serve(self) -> None:
        role.is_worker = True
        while self._still_mine() and (item := self.inbox.get()) is not None:
            link = item[0]
            # Set before the check of `cancelled`, so that `wait` cannot miss a running sample.
            self.serving = link
            link.post(self._run(*item))
            del item  # its keys may be the user's objects
            if self._still_mine(done=True):
                link.leave(self._id)

    def _still_mine(self, done: bool = False) -> bool:
        with self._handover:
            mine = self.thread is threading.current_thread()
            if mine and done:
                self.serving = None
            return mine

    def _run(self, link: _Link, number: int, task: Task) -> Result | None:
        job = link.job()
        if job is None or link.is_over():
            return None
        try:
            if not self._set_up:
                job.start(self._id)
                self._set_up = True
            return Result(number, job.fetch(task, link.is_over, self._buffers.allocate))
        except Cancelled:
            return None
        except BaseException as error:
            return Result(number, error=error)
