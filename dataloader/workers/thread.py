"""Workers that are threads, and how any of the library's threads hands results to the loop.

An idle thread holds none of the user's objects.
"""

import ctypes
import itertools
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import TypeVar

from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Cancelled, Result, Task
from dataloader.core.waiting import wake_waiters
from dataloader.sampling.context import WorkerInfo
from dataloader.transport.buffers import BufferPool
from dataloader.workers.fetch import Fetcher, call_worker_init_fn
from dataloader.workers.protocol import Pool, SharingPool, Stoppable, Stopped

_T = TypeVar("_T")


class _ThisThread(threading.local):
    is_ours = False  # A finalizer must not wait on one of the library's own threads.

    def __init__(self) -> None:
        # This thread has stopped this work without waiting. Any older work has long ended.
        self.unawaited: deque[Stoppable] = deque(maxlen=64)


this_thread = _ThisThread()


def until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def take(queue: SimpleQueue[_T], timeout: float | None) -> _T:
    """Do as `queue.get`, which in Python 3.10 and 3.11 can wait for ever if `timeout` is tiny.

    It does so when its lock is free at first, and the time is over once it has taken that.
    A failed `get_nowait` leaves the lock taken.
    """
    with suppress(Empty):
        return queue.get_nowait()
    return queue.get(timeout=timeout)


class MailboxSession:
    """A session whose results other threads leave in a queue. None there means that it stopped."""

    stop: "SessionHandle"

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec  # Only the session keeps the dataset alive.
        self.mailbox: SimpleQueue[Result | None] = SimpleQueue()

    def receive(self, timeout: float | None) -> Result | None:
        try:
            if not self.stop.is_over() and (result := take(self.mailbox, timeout)):
                return result
        except Empty:
            return None
        raise Stopped


class SessionHandle:
    """The side of a session that other threads and finalizers hold.

    It refers to the dataset and the results weakly. Otherwise a dataset or `collate_fn` that
    refers to the loader would keep both alive for ever.
    """

    _ids = itertools.count()

    def __init__(self, pool: Pool | None, session: MailboxSession) -> None:
        self.id = next(self._ids)
        self.cancelled = False
        self.deadline = self.grace = 0.0
        self.spec = weakref.ref(session.spec)
        self._pool = pool
        self._mailbox = weakref.ref(session.mailbox)

    def is_over(self) -> bool:
        return self.cancelled or (self._pool is not None and self._pool.stopped)

    def post(self, result: Result | None) -> None:
        if (mailbox := self._mailbox()) is not None:
            mailbox.put(result)

    def signal(self, deadline: float) -> None:
        self.deadline = deadline
        self.grace = deadline - time.monotonic()
        self.cancelled = True
        self.post(None)
        wake_waiters()

    def wait(self, latest: float = inf) -> None:
        pass


class ThreadPool(SharingPool):
    def __init__(self, size: int, buffers: BufferPool) -> None:
        self.stopped = False
        self.workers = [_Worker(id, buffers) for id in range(size)]
        self._buffers = buffers
        self._deadline = 0.0

    def open(self, spec: WorkerSpec, seed: int) -> "ThreadSession":
        for worker in self.workers:
            worker.make_ready()
        return ThreadSession(self, spec, seed)

    def signal(self, deadline: float) -> None:
        self._deadline = deadline
        self.stopped = True
        self._buffers.close()
        for worker in self.workers:
            worker.inbox.put(None)
        wake_waiters()

    def wait(self, latest: float = inf) -> None:
        for worker in self.workers:
            thread, session = worker.thread, worker.serving
            # A stuck sample is waited for once, not again by each owner that closes.
            deadline = session.deadline if session and session.cancelled else self._deadline
            if thread is not None and thread.ident != threading.get_ident():
                thread.join_with_inner_loops(min(deadline, self._deadline, latest))


class ThreadSession(MailboxSession):
    def __init__(self, pool: ThreadPool, spec: WorkerSpec, seed: int) -> None:
        super().__init__(spec)
        self._pool, size = pool, len(pool.workers)
        self.fetchers = [
            Fetcher(spec, WorkerInfo(id, size, seed + id, spec.dataset)) for id in range(size)
        ]
        if spec.worker_init_fn is None:
            # Later, each thread might find that the dataset has another transform.
            batch_loader = spec.batch_loader()
            for fetcher in self.fetchers:
                fetcher.choose_route(batch_loader)
        self.stop: _Handle = _Handle(pool, self)

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._pool.workers[worker].inbox.put((self.stop, number, task))

    def receive(self, timeout: float | None) -> Result | None:
        for worker in self._pool.workers:
            if (other := worker.serving) and other.cancelled and not self.stop.is_over():
                worker.make_ready()  # Another iterator has left it behind in a sample.
        return super().receive(timeout)

    def describe(self, worker: int) -> str:
        return format_stack(self._pool.workers[worker].thread)


class _Handle(SessionHandle):
    def __init__(self, pool: ThreadPool, session: ThreadSession) -> None:
        super().__init__(pool, session)
        self.fetchers = [weakref.ref(fetcher) for fetcher in session.fetchers]
        self._workers = pool.workers
        self._left: list[SimpleQueue[None]] = [SimpleQueue() for _ in pool.workers]

    def leave(self, worker: int) -> None:
        if self.cancelled:
            self._left[worker].put(None)

    def wait(self, latest: float = inf) -> None:
        for worker, left in zip(self._workers, self._left, strict=True):
            if worker.serving is self:
                with suppress(Empty):  # The token is put back for any other waiter.
                    left.put(take(left, until(min(self.deadline, latest))))


class _Worker:
    """A queue of tasks, and the thread that serves it at present."""

    def __init__(self, id: int, buffers: BufferPool) -> None:
        self.inbox: SimpleQueue[tuple[_Handle, int, Task] | None] = SimpleQueue()
        self.thread: WorkerThread | None = None
        self.serving: _Handle | None = None
        self._id = id
        self._buffers = buffers
        self._initialized = False
        self._replacing = threading.Lock()

    def make_ready(self) -> None:
        """Start the thread, or replace one that is stuck in a cancelled sample."""
        session = self.serving
        stuck = session if session and session.cancelled else None
        if stuck:
            stuck.wait()
        with self._replacing:
            if self.thread is None or (stuck and self.serving is stuck):
                # It is a daemon, or the program's exit would wait for a stuck sample.
                thread = WorkerThread(
                    target=self._serve, name=f"dataloader-worker-{self._id}", daemon=True
                )
                thread.start()
                self.thread, self.serving, self._initialized = thread, None, False

    def _serve(self) -> None:
        while self._is_current() and (item := self.inbox.get()) is not None:
            # This is set before `cancelled` is checked, so `wait` cannot miss a running sample.
            session = self.serving = item[0]
            session.post(self._run(*item))
            del item  # Its keys may be the user's objects.
            if self._is_current(done=True):
                session.leave(self._id)

    def _is_current(self, done: bool = False) -> bool:
        """Say whether the calling thread has not been replaced."""
        with self._replacing:
            is_current = self.thread is threading.current_thread()
            if is_current and done:
                self.serving = None
            return is_current

    def _run(self, session: _Handle, number: int, task: Task) -> Result | None:
        fetcher = session.fetchers[self._id]()
        if fetcher is None or fetcher.info is None or session.is_over():
            return None
        try:
            if not self._initialized:
                call_worker_init_fn(fetcher.spec, fetcher.info)
                self._initialized = True
            return fetcher.run(number, task, session.is_over, self._buffers.allocate)
        except BaseException as error:
            return Result(number, error=error)


class WorkerThread(threading.Thread):
    """A thread that runs the user's code, and that `interrupt_stragglers` can end quietly."""

    _unawaited: deque[Stoppable] | None = None

    def run(self) -> None:
        this_thread.is_ours, self._unawaited = True, this_thread.unawaited
        with suppress(Cancelled):
            super().run()

    def join_with_inner_loops(self, deadline: float) -> None:
        """Also wait for the loops that ran inside its samples, since it could only stop them."""
        self.join(until(deadline))
        with suppress(IndexError):  # Another waiter has taken the last one.
            while self._unawaited and not self.is_alive():
                self._unawaited.pop().wait(deadline)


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


def format_stack(thread: threading.Thread | None) -> str:
    frame = sys._current_frames().get(thread.ident or 0) if thread else None
    if frame is None:
        return "It has ended."
    return "It is here:\n" + "".join(traceback.format_stack(frame)).rstrip()
