"""Workers that are threads of the training process. An idle one holds nothing of the user's."""

import ctypes
import sys
import threading
import traceback
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue

from dataloader.core.fetch import Fetcher, set_up
from dataloader.core.info import WorkerInfo
from dataloader.core.job import Job
from dataloader.core.task import Cancelled, Task
from dataloader.transport.buffers import BufferPool
from dataloader.workers.protocol import Link, Mailbox, Result, attempt, role, until


class WorkerThread(threading.Thread):
    def run(self) -> None:
        with suppress(Cancelled):
            super().run()


def interrupt_stragglers(deadline: float) -> None:
    """At exit, raise in threads that are still in a sample.

    Python ends a daemon thread by unwinding it, and inside torch's C++ that aborts the process.
    """
    stragglers = [thread for thread in threading.enumerate() if isinstance(thread, WorkerThread)]
    for thread in stragglers:
        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Cancelled))
    for thread in stragglers:
        thread.join(until(deadline))


def locate(thread: threading.Thread | None) -> str:
    frame = sys._current_frames().get(thread.ident or 0) if thread else None
    if frame is None:
        return "It has ended."
    return "It is here:\n" + "".join(traceback.format_stack(frame)).rstrip()


class ThreadPool:
    def __init__(self, size: int, buffers: BufferPool) -> None:
        self.stopped = False
        self.workers = [_Worker(id, buffers) for id in range(size)]
        self._buffers = buffers
        self._deadline = 0.0

    def open(self, job: Job, seed: int) -> "ThreadSession":
        for worker in self.workers:
            worker.make_ready()
        return ThreadSession(self, job, seed)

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
                thread.join(until(min(deadline, self._deadline)))


class ThreadSession:
    def __init__(self, pool: ThreadPool, job: Job, seed: int) -> None:
        size = len(pool.workers)
        self._pool = pool
        self._fetchers = [
            Fetcher(job, WorkerInfo(id, size, seed + id, job.dataset)) for id in range(size)
        ]
        if job.worker_init_fn is None:  # here, or each thread might find another transform
            filler = job.filler()
            for fetcher in self._fetchers:
                fetcher.settle(filler)
        self._mailbox = Mailbox()
        self.stop = _Link(pool, self._fetchers, self._mailbox)

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._pool.workers[worker].inbox.put((self.stop, number, task))

    def receive(self, timeout: float | None) -> Result | None:
        for worker in self._pool.workers:
            if (link := worker.serving) and link.cancelled and not self.stop.is_over():
                worker.make_ready()  # another run has left it behind
        return self._mailbox.receive(self.stop, timeout)

    def describe(self, worker: int) -> str:
        return locate(self._pool.workers[worker].thread)


class _Link(Link):
    def __init__(self, pool: ThreadPool, fetchers: list[Fetcher], mailbox: Mailbox) -> None:
        super().__init__(pool, fetchers[0].job, mailbox)
        self.fetchers = [weakref.ref(fetcher) for fetcher in fetchers]
        self._workers = pool.workers
        self._left: list[SimpleQueue[None]] = [SimpleQueue() for _ in pool.workers]

    def leave(self, worker: int) -> None:
        if self.cancelled:
            self._left[worker].put(None)

    def wait(self) -> None:
        for worker, left in zip(self._workers, self._left, strict=True):
            if worker.serving is self:
                with suppress(Empty):
                    left.put(left.get(timeout=until(self.deadline)))  # kept for other waiters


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
                thread = WorkerThread(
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
        fetcher = link.fetchers[self._id]()
        if fetcher is None or fetcher.info is None or link.is_over():
            return None
        try:
            if not self._set_up:
                set_up(fetcher.job, fetcher.info)
                self._set_up = True
            return attempt(fetcher, number, task, link.is_over, self._buffers.allocate)
        except BaseException as error:
            return Result(number, error=error)
