"""A thread of the library's that runs the user's code."""

import ctypes
import sys
import threading
import traceback
from collections import deque
from contextlib import suppress

from dataloader.core.cancellation import Cancelled
from dataloader.workers.mailbox import until
from dataloader.workers.protocol import Stoppable


class _ThisThread(threading.local):
    is_ours = False  # A finalizer must not wait on one of the library's own threads.

    def __init__(self) -> None:
        # This thread has stopped this work without waiting. Any older work has long ended.
        self.unawaited: deque[Stoppable] = deque(maxlen=64)


this_thread = _ThisThread()


class WorkerThread(threading.Thread):
    """A thread that runs the user's code, and that `interrupt_stragglers` can end quietly."""

    _unawaited: deque[Stoppable] | None = None

    def run(self) -> None:
        this_thread.is_ours = True
        self._unawaited = this_thread.unawaited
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
