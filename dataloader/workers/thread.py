"""Workers that are threads. An idle one holds none of the user's objects."""

import threading
import weakref
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue

from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Result, Task
from dataloader.core.waiting import wake_waiters
from dataloader.core.worker_info import WorkerInfo
from dataloader.workers.fetch import Fetcher, call_worker_init_fn
from dataloader.workers.mailbox import MailboxSession, SessionHandle, take, until
from dataloader.workers.protocol import SharingPool
from dataloader.workers.transport.buffers import BufferPool
from dataloader.workers.worker_thread import WorkerThread, format_stack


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
            thread = worker.thread
            session = worker.serving
            # A stuck sample is waited for once, not again by each owner that closes.
            deadline = session.deadline if session and session.cancelled else self._deadline
            if thread is not None and thread.ident != threading.get_ident():
                thread.join_with_inner_loops(min(deadline, self._deadline, latest))


class ThreadSession(MailboxSession):
    def __init__(self, pool: ThreadPool, spec: WorkerSpec, seed: int) -> None:
        super().__init__(spec)
        self._pool = pool
        size = len(pool.workers)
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
            other = worker.serving
            if other and other.cancelled and not self.stop.is_over():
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
                self.thread = thread
                self.serving = None
                self._initialized = False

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
