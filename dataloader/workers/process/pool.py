"""A pool of worker processes, and the one thread that listens to them.

That thread unpickles and pins batches ahead of the loop, notices deaths, and ends the
processes. A finalizer therefore only has to wake it.
"""

import selectors
import sys
import threading
import time
import weakref
from collections import deque
from contextlib import suppress

from dataloader.core.errors import DataLoaderError
from dataloader.core.job import Job
from dataloader.core.options import Options
from dataloader.core.task import Task
from dataloader.transport import channel
from dataloader.workers import parcel
from dataloader.workers.process import messages
from dataloader.workers.process.child import Seat, Selector
from dataloader.workers.process.remote import Remote
from dataloader.workers.protocol import Link, Mailbox, Result, role, until

LINUX = sys.platform == "linux"  # False forces the portable path

_UNWINDING = 0.08  # seconds between dismissing a stuck worker and killing it
_REAPING = 0.09  # and for a killed process to disappear


class ProcessPool:
    def __init__(self, options: Options) -> None:
        self.stopped = False
        self.workers: dict[int, Remote] = {}
        self.cancellations: deque[int] = deque()
        self._options = options
        self._deadline = 0.0
        self._newcomers: deque[Remote] = deque()
        self._links: list[weakref.ref[Link]] = []
        self._opening = threading.Lock()
        self._alarm, self._bell = channel.socket_pair()
        self._bell.setblocking(False)
        self._thread = threading.Thread(
            target=self._listen, name="dataloader-listener", daemon=True
        )
        self._unattended = [True]  # whoever pops this looks after the processes

    def open(self, job: Job, seed: int) -> "ProcessSession":
        """A worker keeps the job that it was started with."""
        with self._opening:
            links = [link for ref in self._links if (link := ref()) and not link.cancelled]
            try:
                for id in range(self._options.num_workers):
                    if not self.stopped:
                        self._staff(id, job, seed, may_kill=not links)
            finally:
                self._attend()  # after the forks, which are safer with fewer threads
            session = ProcessSession(self, job)
            self._links = [weakref.ref(link) for link in (*links, session.stop)]
            return session

    def signal(self, deadline: float) -> None:
        if not self.stopped:
            self._deadline = deadline
            self.stopped = True
            self.wake()

    def wait(self) -> None:
        if self._claim():  # the thread has not got going
            self._end([])
        if self._thread.ident not in (None, threading.get_ident()):
            self._thread.join(until(self._deadline + _UNWINDING + _REAPING))
        if self._thread.is_alive():  # stuck in the user's unpickling or pinning
            for worker in list(self.workers.values()):
                worker.kill()

    def wake(self) -> None:
        with suppress(OSError):  # closed, or ringing already
            self._bell.send(b"!")

    def _staff(self, id: int, job: Job, seed: int, may_kill: bool) -> None:
        worker, options = self.workers.get(id), self._options
        # Killing a worker would also take the work that other runs have queued there.
        if worker is not None and may_kill and worker.is_stuck():
            worker.written_off = True
            worker.dismiss()
            worker.kill(time.monotonic() + _UNWINDING)
        if worker is None or worker.written_off:
            seat = Seat(id, options.num_workers, seed, options.depth, LINUX)
            worker = Remote(seat)
            try:
                worker.start(options.context, job)
                self.workers[id] = worker
            finally:
                self._newcomers.append(worker)

    def _claim(self) -> bool:
        with suppress(IndexError):
            return self._unattended.pop()
        return False

    def _attend(self) -> None:
        if self.stopped:  # meanwhile, so the thread may have missed the newcomers
            self._bury(self._arrivals())
        elif self._thread.ident is None:
            try:
                self._thread.start()
            except BaseException:
                self.signal(time.monotonic())
                raise
        elif self._newcomers:
            self.wake()

    def _arrivals(self) -> list[Remote]:
        found = []
        with suppress(IndexError):
            while True:
                found.append(self._newcomers.popleft())
        return found

    def _listen(self) -> None:
        role.is_worker = True
        if not self._claim():
            return
        living: dict[Remote, int] = {}  # with the events that are watched
        try:
            with Selector() as selector:
                selector.register(self._alarm, selectors.EVENT_READ)
                while not self.stopped:
                    self._catch_up(selector, living)
                    for key, events in selector.select():
                        if key.data is None:
                            self._alarm.recv(4096)
                        elif not self._serve(key.data, events):
                            selector.unregister(key.fileobj)
                            del living[key.data]
                            key.data.bury(time.monotonic() + 1)
        finally:
            self.stopped = True
            self._end(list(living))

    def _catch_up(self, selector: selectors.BaseSelector, living: dict[Remote, int]) -> None:
        if self._newcomers:
            for worker in self._arrivals():
                living[worker] = selectors.EVENT_READ
                selector.register(worker.channel.socket, selectors.EVENT_READ, worker)
        while self.cancellations:
            session = self.cancellations.popleft()
            for worker in living:
                worker.send((messages.CANCEL, session))
        for worker, watched in living.items():
            events = selectors.EVENT_READ | selectors.EVENT_WRITE * worker.channel.backlog
            if events != watched:
                living[worker] = selector.modify(worker.channel.socket, events, worker).events

    def _serve(self, worker: Remote, events: int) -> bool:
        try:
            if events & selectors.EVENT_WRITE:
                worker.send()
            if events & selectors.EVENT_READ:
                worker.read()
        except EOFError:
            return False
        return True

    def _end(self, living: list[Remote]) -> None:
        for ref in self._links:
            if (link := ref()) is not None:
                link.post(None)
        self._bury(living + self._arrivals())
        channel.close(self._alarm)
        channel.close(self._bell)

    def _bury(self, workers: list[Remote]) -> None:
        for worker in workers:
            worker.hang_up()
        for worker in workers:
            if not worker.has_ended(self._deadline):
                worker.dismiss()
        for worker in workers:
            worker.bury(self._deadline + _UNWINDING)


class _Link(Link):
    def __init__(self, pool: ProcessPool, job: Job, mailbox: Mailbox) -> None:
        super().__init__(pool, job, mailbox)
        self._processes = pool

    def signal(self, deadline: float) -> None:
        super().signal(deadline)
        self._processes.cancellations.append(self.id)
        self._processes.wake()


class ProcessSession:
    def __init__(self, pool: ProcessPool, job: Job) -> None:
        self._pool = pool
        self._job = job  # the link's reference is weak
        self._workers = dict(pool.workers)
        self._mailbox = Mailbox()
        self.stop = _Link(pool, job, self._mailbox)

    def submit(self, worker: int, number: int, task: Task) -> None:
        if self._pool.stopped:  # perhaps before all workers had started
            return
        remote = self._workers[worker]
        try:
            order = parcel.make_order(task, remote.dump_keys)
        except DataLoaderError as error:
            self.stop.post(Result(number, error=error.with_traceback(None)))
            return
        try:
            remote.submit(self.stop, number, task, order)
        except BaseException:  # Ctrl-C may have cut the message in two
            self._pool.signal(time.monotonic())
            raise
        if remote.channel.backlog:
            self._pool.wake()

    def receive(self, timeout: float | None) -> Result | None:
        return self._mailbox.receive(self.stop, timeout)

    def describe(self, worker: int) -> str:
        return self._workers[worker].stack() or "It did not send its stack."
