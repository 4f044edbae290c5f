"""Ending workers: on request, when their owner is collected, and at exit."""

import atexit
import functools
import os
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress

from dataloader.core.compiling import uncompiled
from dataloader.workers.protocol import Stoppable
from dataloader.workers.worker_thread import interrupt_stragglers, this_thread

GRACE = 5.0  # Samples in progress may delay `break` or exit by this many seconds, all together.
FAREWELL = 5.0  # After a whole epoch, workers have this many seconds for their exit handlers.

_open: set["Scope"] = set()


class Scope:
    """Work that ends with its owner. It can be used again after `close`.

    A finalizer may call `close` on any thread and inside any lock, so no lock is taken.
    """

    def __init__(self, owner: object) -> None:
        self._work: list[tuple[int, Stoppable]] = []
        # At exit `_close_all` takes over, to wait for all scopes at once.
        weakref.finalize(owner, self.close).atexit = False

    def add(self, work: Stoppable) -> None:
        _watch_exit()
        self._work.append((os.getpid(), work))
        _open.add(self)

    def close(self, grace: float | None = None) -> None:
        close_together([self], grace)

    def _forget(self, entries: list[tuple[int, Stoppable]]) -> None:
        for entry in entries:
            with suppress(ValueError):  # Another thread was closing it too.
                self._work.remove(entry)
        _open.discard(self)
        if self._work:
            _open.add(self)


@uncompiled
def close_together(scopes: Iterable[Scope], grace: float | None = None) -> None:
    """Close scopes under one deadline, however many workers are stuck."""
    found = {scope: scope._work.copy() for scope in scopes}
    # A forked child inherits scopes, but not their workers.
    ending = [work for held in found.values() for pid, work in held[::-1] if pid == os.getpid()]
    deadline = time.monotonic() + (grace or GRACE)
    for work in ending:
        work.signal(deadline)
    # This comes after the signals, so that Ctrl-C cannot make a scope forget running work.
    for scope, entries in found.items():
        scope._forget(entries)
    if not this_thread.is_ours:
        for work in ending:
            work.wait()
    elif grace is None:  # A longer grace would delay the `break` of an outer loop.
        this_thread.unawaited.extend(ending)


def _close_all() -> None:
    latest = time.monotonic() + GRACE + 0.15
    close_together(_open.copy())
    interrupt_stragglers(min(latest, time.monotonic() + 0.15))


@functools.cache
def _watch_exit() -> None:
    atexit.register(_close_all)
