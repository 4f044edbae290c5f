"""How any of the library's threads hands its results to the loop."""

import itertools
import time
import weakref
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import TypeVar

from dataloader.core.spec import WorkerSpec
from dataloader.core.system import LONGEST_WAIT
from dataloader.core.tasks import Result
from dataloader.core.waiting import wake_waiters
from dataloader.workers.protocol import Pool, Stopped

_T = TypeVar("_T")


def until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def take(queue: SimpleQueue[_T], timeout: float | None) -> _T:
    """Do as `queue.get`, which in Python 3.10 and 3.11 can wait for ever if `timeout` is tiny.

    It does so when its lock is free at first, and the time is over once it has taken that.
    A failed `get_nowait` leaves the lock taken.
    """
    with suppress(Empty):
        return queue.get_nowait()
    if LONGEST_WAIT is not None:
        deadline = inf if timeout is None else time.monotonic() + timeout
        while until(deadline) > LONGEST_WAIT:
            with suppress(Empty):
                return queue.get(timeout=LONGEST_WAIT)
        timeout = until(deadline)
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
        mailbox = self._mailbox()
        if mailbox is not None:
            mailbox.put(result)

    def signal(self, deadline: float) -> None:
        self.deadline = deadline
        self.grace = deadline - time.monotonic()
        self.cancelled = True
        self.post(None)
        wake_waiters()

    def wait(self, latest: float = inf) -> None:
        pass
