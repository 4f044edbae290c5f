"""Where the ranks of a job note how far their shares of a stream have got.

A rank that has to pad goes on in another's share, and a mark tells it which sources it can pass
over unread. Marks decide speed alone: without one, it reads that share from the start. So nobody
ever waits for a mark, and a store that has gone is no error.

A program may run an epoch again with other data. So a worker withdraws its marks when it begins,
and trusts only those of a rank that has run this epoch as often as its own has.
"""

import json
import os
import sys
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from dataloader.core.ranks import StoreAddress

_PATIENCE = 5  # A store that takes more seconds than this has gone.


class Mark(NamedTuple):
    piece: int = 0
    before: int = 0  # The share has this many samples before that piece.


class Board:
    """The marks of the workers with one number, in one pass over one stream."""

    def __init__(self, address: StoreAddress | None, subject: str) -> None:
        self._address = address
        self._subject = subject
        self._own: list[Mark] = []
        self._run = 0  # This is counted late, so that a look at the first batch is no run.

    def withdraw(self, rank: int) -> None:
        self._write(rank, [])

    def publish(self, rank: int, mark: Mark) -> None:
        """A reader may be some pieces behind, so a few ever earlier marks go with the latest."""
        if self._address is not None:
            self._own.append(mark)
            steps = range(len(self._own).bit_length())
            self._write(rank, [self._own[-(1 << back)] for back in steps])

    def latest(self, rank: int, samples: int) -> Mark:
        """Return the last mark of a rank that has at most this many samples before it."""
        marks = []
        try:
            store = self._address and _connect(self._address, os.getpid())
            # `get` would wait for a missing key, and Paddle's store has no other way to ask.
            if store and store.add(f"{self._key(rank)}/count", 0):
                run, rows = json.loads(store.get(self._key(rank)))
                marks = list(map(Mark._make, rows)) if run == self._run else []
        except (RuntimeError, OSError, ValueError):
            self._give_up()
        return max((mark for mark in marks if mark.before <= samples), default=Mark())

    def _write(self, rank: int, marks: list[Mark]) -> None:
        if self._address is None:
            return
        try:
            store = _connect(self._address, os.getpid())
            if marks and not self._run:
                self._run = store.add(f"{self._key(rank)}/runs", 1)
            store.set(self._key(rank), json.dumps([self._run, marks]))
            store.add(f"{self._key(rank)}/count", 1)
        except (RuntimeError, OSError, ValueError):
            self._give_up()

    def _key(self, rank: int) -> str:
        return f"dataloader/stream/{self._subject}/{rank}"

    def _give_up(self) -> None:
        self._address = None
        _connect.cache_clear()


@lru_cache(1)
def _connect(address: StoreAddress, process: int) -> Any:
    """A forked worker cannot use its parent's connection, so the process is part of the key."""
    framework, host, port = address
    if framework not in sys.modules:
        raise RuntimeError(f"this worker has not imported {framework}")
    if framework == "paddle":
        return sys.modules["paddle"].base.core.TCPStore(host, port, False, 1, _PATIENCE)
    timeout = timedelta(seconds=_PATIENCE)
    return sys.modules["torch"].distributed.TCPStore(host, port, is_master=False, timeout=timeout)
