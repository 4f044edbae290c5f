"""Locking a file against other jobs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dataloader.core.cancellation import check_cancelled


@contextmanager
def locked(fd: int, patience: float) -> Iterator[None]:
    """Lock the file or raise TimeoutError, since the holder may be a stopped job."""
    import fcntl

    deadline = time.monotonic() + patience
    pause = 0.0001
    while True:  # This polls, because flock has no timeout.
        with suppress(BlockingIOError):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if time.monotonic() > deadline:
            raise TimeoutError("another job holds its lock")
        check_cancelled()
        time.sleep(pause)
        pause = min(2 * pause, 0.002)
    try:
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied it.
