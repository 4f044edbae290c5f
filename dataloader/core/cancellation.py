"""Leaving a task that nobody waits for any more.

A thread cannot be stopped from outside, so whatever may take long calls `check_cancelled` between
its pieces of work. It need not know who asked for the work, or how they call it off.
"""

import threading
from collections.abc import Callable

IsCancelled = Callable[[], bool]


class Cancelled(BaseException):
    """Unwinds a task that nobody waits for any more."""


class _ThisThread(threading.local):
    is_cancelled: IsCancelled | None = None


_this_thread = _ThisThread()


class Cancellable:
    """Within this block, `check_cancelled` asks `is_cancelled`."""

    def __init__(self, is_cancelled: IsCancelled) -> None:
        self._is_cancelled = is_cancelled

    def __enter__(self) -> None:
        self._outer = _this_thread.is_cancelled
        _this_thread.is_cancelled = self._is_cancelled

    def __exit__(self, *exc_info: object) -> None:
        _this_thread.is_cancelled = self._outer


def check_cancelled() -> None:
    """Unwind if nobody waits for the task that this thread is doing."""
    is_cancelled = _this_thread.is_cancelled
    if is_cancelled is not None and is_cancelled():
        raise Cancelled
