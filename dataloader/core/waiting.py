"""Waiting for another thread's result in a way that a cancelled task can leave at once."""

import selectors
import socket
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from dataloader.core.system import LONGEST_WAIT

# epoll would cost a descriptor, and share its state with forked children.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _ThisThread(threading.local):
    # In a worker process, cancellations arrive on this socket, and the function takes them in.
    mail: tuple[socket.socket, Callable[[], None]] | None = None


this_waiter = _ThisThread()


class _Alarm:
    """Its sockets close with the last reference, so no thread can ring a closed one."""

    def __init__(self) -> None:
        self.heard, self._rung = socket.socketpair()
        self._rung.setblocking(False)
        for end in (self.heard, self._rung):
            weakref.finalize(self, end.close).atexit = False

    def ring(self, *_: object) -> None:
        with suppress(BlockingIOError):  # It has been rung often enough.
            self._rung.send(b"\0")


_alarms: set[_Alarm] = set()


def wake_waiters() -> None:
    """Have every waiting thread look whether its task is cancelled. This takes no lock."""
    for alarm in _alarms.copy():
        alarm.ring()


def wait_for(future: "Future[Any]", check_cancelled: Callable[[], None]) -> None:
    if future.done():
        return
    alarm = _Alarm()
    _alarms.add(alarm)
    try:
        future.add_done_callback(lambda _: wake_waiters())
        with Selector() as selector:
            selector.register(alarm.heard, selectors.EVENT_READ, lambda: alarm.heard.recv(4096))
            mail = this_waiter.mail
            if mail is not None:
                selector.register(mail[0], selectors.EVENT_READ, mail[1])
            while not future.done():
                check_cancelled()
                for key, _ in selector.select(LONGEST_WAIT):
                    key.data()
    finally:
        _alarms.discard(alarm)
