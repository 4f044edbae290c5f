"""Keeping a forked worker from collecting its parent's garbage.

That would run the parent's destructors in the worker. Paddle's executor, for one, then waits for
threads that the fork did not copy, and crashes.
"""

import gc
import os
import threading
from collections.abc import Callable
from typing import Any

_forking = threading.RLock()  # Otherwise one thread could end the pause during another's fork.
_is_paused = False


def without_collecting(fork: Callable[[], Any]) -> Any:
    """The pause begins in the parent, as other libraries run code in the child before we can.

    A context manager would not do: Ctrl-C could leave it suspended, with the collector off.
    """
    global _is_paused
    with _forking:
        if not gc.isenabled():
            return fork()
        try:
            _is_paused = True
            gc.disable()
            return fork()
        finally:
            gc.enable()
            _is_paused = False


def _resume_in_child() -> None:
    """No child reaches the `finally` above, be it a worker or the child of another thread."""
    global _forking, _is_paused
    if _is_paused:
        gc.freeze()
        gc.enable()
    _forking = threading.RLock()
    _is_paused = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
