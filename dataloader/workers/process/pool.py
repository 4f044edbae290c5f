"""A pool of worker processes, and the one thread that listens to them.

That thread unpickles and pins batches ahead of the loop, notices deaths, and ends the
processes. A finalizer therefore only has to wake it.
"""

import selectors
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from math import inf
from multiprocessing.context import BaseContext
from typing import Any

from dataloader.core.spec import WorkerSpec
from dataloader.core.system import uses_linux
from dataloader.core.tasks import Task
from dataloader.core.waiting import Selector
from dataloader.workers import wire
from dataloader.workers.changes.patches import Update
from dataloader.workers.mailbox import MailboxSession, SessionHandle, until
from dataloader.workers.process import deadlock
from dataloader.workers.process.child import WorkerConfig
from dataloader.workers.process.handle import UNWINDING, WorkerHandle
from dataloader.workers.process.view import ProcessView
from dataloader.workers.protocol import WorkerView
from dataloader.workers.transport import channel
from dataloader.workers.worker_thread import this_thread

_REAPING = 0.09  # A killed process has this many seconds to disappear.
_WATCHING = 0.2  # A worker that is starting is checked for life after this many seconds.


class ProcessPool:
    def __init__(self, size: int, tasks_per_worker: int, context: BaseContext | None) -> None:
        self.stopped = False
        self.workers: dict[int, WorkerHandle] = {}
        self.cancellations: deque[int] = deque()
        self._size = size
        self._tasks_per_worker = tasks_per_worker
        self._context = context
        self._uses_linux = uses_linux()
        self._deadline = 0.0
        self._new_workers: deque[WorkerHandle] = deque()
        self._sessions: list[weakref.ref[SessionHandle]] = []
        self._opening = threading.Lock()
        self._wake_reader, self._wake_writer = channel.socket_pair()
        self._wake_writer.setblocking(False)
        self._thread = threading.Thread(
            target=self._listen, name="dataloader-listener", daemon=True
        )
        self._unattended = [True]  # Whoever pops this must reap the processes.

    def open(self, spec: WorkerSpec, seed: int) -> "ProcessSession":
        """Begin a session. A worker that is running keeps the dataset that it was started with."""
        with self._opening:
            others = [each for ref in self._sessions if (each := ref()) and not each.cancelled]
            try:
                for id in range(self._size):
                    if not self.stopped:
                        self._ensure_worker(id, spec, seed, may_kill=not others)
            finally:
                self._start_listening()  # Forks are safer before this thread exists.
            session = ProcessSession(self, spec)
            self._sessions = [weakref.ref(each) for each in (*others, session.stop)]
            return session

    def update(self, update: Update) -> bool:
        return all(self._ask_all(update).values())

    def generator_states(self) -> dict[int, str]:
        return {id: states for id, states in self._ask_all(None).items() if states}

    def _ask_all(self, update: Update | None) -> dict[int, Any]:
        with self._opening:
            for worker in self.workers.values():
                if worker.is_stuck():
                    worker.abandon()
            workers = [worker for worker in self.workers.values() if not worker.written_off]
            for worker in workers:
                worker.ask(update)
            self.wake()
            return {worker.id: worker.answer() for worker in workers}

    def views(self) -> list[WorkerView]:
        return list(map(ProcessView, self.workers.values()))

    def signal(self, deadline: float) -> None:
        if not self.stopped:
            self._deadline = deadline
            self.stopped = True
            self.wake()

    def wait(self, latest: float = inf) -> None:
        if self._claim():  # The listener has not started, so this thread does its last work.
            self._end([])
        if self._thread.ident not in (None, threading.get_ident()):
            self._thread.join(until(min(self._deadline, latest) + UNWINDING + _REAPING))
        # It is stuck in the user's unpickling or pinning, or an outer loop has no time left.
        if self._thread.is_alive():
            for worker in list(self.workers.values()):
                worker.kill()

    def wake(self) -> None:
        with suppress(OSError):  # The socket is closed, or full of earlier calls.
            self._wake_writer.send(b"!")

    def _ensure_worker(self, id: int, spec: WorkerSpec, seed: int, may_kill: bool) -> None:
        worker = self.workers.get(id)
        # Killing a worker would also take the work that other iterators have queued there.
        if worker is not None and may_kill and worker.is_stuck():
            worker.abandon()
        if worker is None or worker.written_off:
            config = WorkerConfig(
                id=id,
                num_workers=self._size,
                seed=seed,
                prefetch=self._tasks_per_worker,
                linux=self._uses_linux,
            )
            worker = WorkerHandle(config)
            try:
                worker.start(self._context, spec)
                self.workers[id] = worker
            finally:
                self._new_workers.append(worker)

    def _claim(self) -> bool:
        with suppress(IndexError):
            return self._unattended.pop()
        return False

    def _start_listening(self) -> None:
        if self.stopped:  # The listener may have ended without seeing the new workers.
            self._reap(self._take_new_workers())
        elif self._thread.ident is None:
            try:
                self._thread.start()
            except BaseException:
                self.signal(time.monotonic())
                raise
        elif self._new_workers:
            self.wake()

    def _take_new_workers(self) -> list[WorkerHandle]:
        found = []
        with suppress(IndexError):
            while True:
                found.append(self._new_workers.popleft())
        return found

    def _listen(self) -> None:
        this_thread.is_ours = True
        if not self._claim():
            return
        living: dict[WorkerHandle, int] = {}  # Each maps to the events that are watched.
        next_look = time.monotonic() + deadlock.SECONDS_BETWEEN_LOOKS
        try:
            with Selector() as selector:
                selector.register(self._wake_reader, selectors.EVENT_READ)
                while not self.stopped:
                    self._catch_up(selector, living)
                    for worker in self._wait_for_deaths(selector, living):
                        selector.unregister(worker.channel.socket)
                        del living[worker]
                        worker.reap(time.monotonic() + 1)
                    if self._uses_linux and time.monotonic() >= next_look:
                        next_look = time.monotonic() + deadlock.SECONDS_BETWEEN_LOOKS
                        for worker in living:
                            worker.end_if_deadlocked()
        finally:
            self.stopped = True
            self._end(list(living))

    def _catch_up(self, selector: selectors.BaseSelector, living: dict[WorkerHandle, int]) -> None:
        if self._new_workers:
            for worker in self._take_new_workers():
                living[worker] = selectors.EVENT_READ
                selector.register(worker.channel.socket, selectors.EVENT_READ, worker)
        while self.cancellations:
            session = self.cancellations.popleft()
            for worker in living:
                worker.send((wire.CANCEL, session))
        for worker, watched in living.items():
            events = selectors.EVENT_READ | selectors.EVENT_WRITE * worker.channel.backlog
            if events != watched:
                living[worker] = selector.modify(worker.channel.socket, events, worker).events

    def _wait_for_deaths(
        self, selector: selectors.BaseSelector, living: dict[WorkerHandle, int]
    ) -> list[WorkerHandle]:
        """Serve the sockets that are ready, and return the workers that turn out to have gone."""
        # Until a worker has taken over its socket, a process that it starts while it imports the
        # script may inherit that and keep it open. So the worker's process is watched too.
        starting = [worker for worker in living if worker.is_starting]
        ended = [worker for worker in starting if worker.has_ended(0)]
        gone = []
        patience = _WATCHING if starting else deadlock.SECONDS_BETWEEN_LOOKS
        for key, events in selector.select(0 if ended else patience):
            if key.data is None:
                self._wake_reader.recv(4096)
            elif not self._serve(key.data, events):
                gone.append(key.data)
        return gone + [worker for worker in ended if worker.is_starting and worker not in gone]

    def _serve(self, worker: WorkerHandle, events: int) -> bool:
        try:
            if events & selectors.EVENT_WRITE:
                worker.send()
            if events & selectors.EVENT_READ:
                worker.read()
        except EOFError:
            return False
        return True

    def _end(self, living: list[WorkerHandle]) -> None:
        for ref in self._sessions:
            session = ref()
            if session is not None:
                session.post(None)
        self._reap(living + self._take_new_workers())
        channel.close(self._wake_reader)
        channel.close(self._wake_writer)

    def _reap(self, workers: list[WorkerHandle]) -> None:
        for worker in workers:
            worker.hang_up()
        for worker in workers:
            if not worker.has_ended(self._deadline):
                worker.dismiss()
        for worker in workers:
            worker.reap(self._deadline + UNWINDING)


class _Handle(SessionHandle):
    _pool: ProcessPool

    def signal(self, deadline: float) -> None:
        super().signal(deadline)
        self._pool.cancellations.append(self.id)
        self._pool.wake()


class ProcessSession(MailboxSession):
    def __init__(self, pool: ProcessPool, spec: WorkerSpec) -> None:
        super().__init__(spec)
        self._pool = pool
        self._workers = dict(pool.workers)
        self.stop = _Handle(pool, self)

    def submit(self, worker: int, number: int, task: Task) -> None:
        if self._pool.stopped:  # Some workers may never have started.
            return
        handle = self._workers[worker]
        request = wire.make_request(self.stop, number, task, handle.dump_keys)
        if request is None:
            return
        try:
            handle.submit(self.stop, number, task, request)
        except BaseException:  # Ctrl-C may have cut the message in two.
            self._pool.signal(time.monotonic())
            raise
        if handle.channel.backlog:
            self._pool.wake()

    def describe(self, worker: int) -> str:
        return self._workers[worker].stack() or "It did not send its stack."
