"""Ending workers: on request, when their owner is collected, and at exit."""

import atexit
import functools
import os
import time
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from dataloader.workers.protocol import Stoppable, role

GRACE = 0.8  # seconds that a sample in progress may delay `break` or exit

_open: set["Scope"] = set()


class Scope:
    """Work that ends with its owner. It can be used again after `close`.

    A finalizer may call `close` on any thread and inside any lock, so no lock is taken.
    """

    def __init__(self, owner: object) -> None:
        self._work: deque[tuple[int, Stoppable]] = deque()
        # At exit `_close_all` takes over, to wait for all scopes at once.
        weakref.finalize(owner, self.close).atexit = False

    def add(self, work: Stoppable) -> None:
        _watch_exit()
        self._work.append((os.getpid(), work))
        _open.add(self)

    def close(self) -> None:
        close_together([self])

    def _take(self) -> list[Stoppable]:
        _open.discard(self)
        mine = []
        with suppress(IndexError):
            while True:
                pid, work = self._work.pop()
                if pid == os.getpid():  # a forked child inherits scopes, but not their workers
                    mine.append(work)
        return mine


def close_together(scopes: Iterable[Scope]) -> None:
    """Close scopes under one deadline, however many workers are stuck."""
    ending = [work for scope in scopes for work in scope._take()]
    deadline = time.monotonic() + GRACE
    for work in ending:
        work.signal(deadline)
    if not role.is_worker:
        for work in ending:
            work.wait()


def _close_all() -> None:
    close_together(_open.copy())


@functools.cache
def _watch_exit() -> None:
    atexit.register(_close_all)
