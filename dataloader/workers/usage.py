"""What a worker has of the machine: its time on a core, its wait for one, and copied memory.

A batch that takes long without using a core has waited, either for a core or for something else,
such as storage. More workers help with the one and not with the other, so they are told apart.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, thread_time
from typing import NamedTuple

from dataloader.core.machine import read_counts
from dataloader.core.pacing import Pacer
from dataloader.core.tasks import Usage

if sys.platform == "linux":
    import resource

_SCHEDULING = "/proc/thread-self/schedstat"
_BETWEEN_BATCHES = 0.02  # Reading the clocks can cost a thread its turn, so that is done rarely.
_BETWEEN_LOOKS_AT_MEMORY = 0.25
_LEAST_FAULTS = 1024  # Each copied page is a fault, so with fewer there is nothing new to see.


class _Clocks(NamedTuple):
    wall: float
    running: float
    queued: float | None


def _read_clocks() -> _Clocks:
    queued = None
    if sys.platform == "linux":
        with suppress(OSError, ValueError, IndexError), open(_SCHEDULING, "rb", 0) as file:
            queued = int(file.read().split()[1]) / 1e9
    return _Clocks(perf_counter(), thread_time(), queued)


class UsageMeter:
    """Measures some of one worker's batches. Call both methods on the thread that loads."""

    def __init__(self) -> None:
        self._pacer = Pacer(_BETWEEN_BATCHES)
        self._before: _Clocks | None = None

    def begin_batch(self) -> None:
        self._before = _read_clocks() if self._pacer.is_due() else None

    def end_batch(self) -> Usage | None:
        before = self._before
        if before is None:
            return None
        with self._pacer:
            after = _read_clocks()
        queued = None
        if after.queued is not None and before.queued is not None:
            queued = after.queued - before.queued
        return Usage(
            seconds=after.wall - before.wall,
            running=after.running - before.running,
            queued=queued,
            copied_bytes=_inheritance[0].copied_bytes() if _inheritance else 0,
        )


class _Inheritance:
    """The memory that a forked worker shares with its parent, until one of them writes to it.

    Reading a Python object writes its count of references. So a worker that goes through a long
    list of rows ends up with a copy of it.
    """

    def __init__(self) -> None:
        self._at_fork = read_counts(Path("/proc/self/status"))["RssAnon:"]
        self._pacer = Pacer(_BETWEEN_LOOKS_AT_MEMORY, first_after=_BETWEEN_LOOKS_AT_MEMORY)
        self._faults = 0
        self._copied = 0

    def copied_bytes(self) -> int:
        if not self._pacer.is_due():
            return self._copied
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        if faults - self._faults >= _LEAST_FAULTS:
            self._faults = faults
            with self._pacer, suppress(OSError, KeyError):  # Before Linux 5.3, it has fewer lines.
                self._copied = max(self._at_fork - _still_shared(), 0) * 1024
        return self._copied


def _still_shared() -> int:
    """Count the kilobytes of anonymous memory that another process has too."""
    pages = read_counts(Path("/proc/self/smaps_rollup"))
    mapped = read_counts(Path("/proc/self/status"))["RssShmem:"]
    # Shared memory that no other process has touched counts as private too, and is no copy.
    untouched = max(2 * pages["Pss_Shmem:"] - mapped, 0)
    return pages["Anonymous:"] - (pages["Private_Dirty:"] - untouched)


_inheritance: list[_Inheritance] = []


def watch_inherited_memory() -> None:
    """Call this in a worker process, just after the fork."""
    with suppress(OSError, KeyError):
        _inheritance[:] = [_Inheritance()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_inheritance.clear)
