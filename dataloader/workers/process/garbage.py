"""Keeping a forked worker from collecting its parent's garbage.

That would run the parent's destructors in the worker. Paddle's executor, for one, then waits for
threads that the fork did not copy, and crashes.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_forking = threading.RLock()  # Otherwise one thread could end the pause during another's fork.
_is_paused = False


@contextmanager
def pausing_collector() -> Iterator[None]:
    """Fork inside this, as Python and other libraries run code in the child before we can."""
    global _is_paused
    with _forking:
        if not gc.isenabled():
            yield
            return
        try:
            _is_paused = True
            gc.disable()
            yield
        finally:
            gc.enable()
            _is_paused = False


def _resume_in_child() -> None:
    """A child never leaves the `with` block, and it may be another thread's child."""
    global _forking, _is_paused
    if _is_paused:
        gc.freeze()
        gc.enable()
    _forking, _is_paused = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
