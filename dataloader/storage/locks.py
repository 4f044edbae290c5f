"""Locking a file against other jobs."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dataloader.core.cancellation import check_cancelled

if sys.platform == "win32":
    from dataloader.core.windows import try_lock, unlock
else:
    import fcntl

    def try_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied it.


@contextmanager
def locked(fd: int, patience: float) -> Iterator[None]:
    """Lock the file or raise TimeoutError, since the holder may be a stopped job."""
    deadline = time.monotonic() + patience
    pause = 0.0001
    while not try_lock(fd):  # This polls, because a lock has no timeout.
        if time.monotonic() > deadline:
            raise TimeoutError("another job holds its lock")
        check_cancelled()
        time.sleep(pause)
        pause = min(2 * pause, 0.002)
    try:
        yield
    finally:
        unlock(fd)
