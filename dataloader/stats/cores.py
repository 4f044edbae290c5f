"""How many cores a loop has, and how many more it could have."""

import os
from time import perf_counter, process_time
from typing import NamedTuple

from dataloader.core.machine import CoreTimes, allowed_cores, cpu_quota, read_core_times
from dataloader.core.pacing import Pacer

_INTERVAL = 0.03  # The kernel counts in hundredths of a second.


class _Look(NamedTuple):
    at: float
    own: float
    cores: CoreTimes | None


class CoreUse(NamedTuple):
    """These are numbers of cores, on average."""

    own: float  # The training process has used these, with all its threads.
    idle: float | None  # Only Linux tells.
    stolen: float


class CoreWatch:
    """Looks at the machine now and then during one loop. A report may come long after that."""

    def __init__(self) -> None:
        self._pacer = Pacer(_INTERVAL, first_after=_INTERVAL / 3)
        self._first: _Look | None = None
        self._latest: _Look | None = None

    def look_if_due(self) -> None:
        if self._pacer.is_due():
            with self._pacer:
                self._latest = _Look(perf_counter(), process_time(), read_core_times())
            self._first = self._first or self._latest

    def use(self) -> CoreUse | None:
        """Return None if the loop was too short."""
        first = self._first
        latest = self._latest
        if first is None or latest is None or latest is first:
            return None
        seconds = latest.at - first.at
        own = (latest.own - first.own) / seconds
        if first.cores is None or latest.cores is None:
            return CoreUse(own, idle=None, stolen=0.0)
        idle = max(latest.cores.idle - first.cores.idle, 0.0) / seconds
        stolen = max(latest.cores.stolen - first.cores.stolen, 0.0) / seconds
        return CoreUse(own, idle, stolen)


def confinement(workers: int, reported: list[frozenset[int]]) -> str:
    """Say so if the workers cannot all run at once. Each has `reported` the cores it may use."""
    if workers < 2:
        return ""
    # A worker may have narrowed its own affinity, as some OpenMP runtimes do after a fork.
    cores = len(frozenset().union(*reported) if len(reported) >= workers else allowed_cores())
    quota = cpu_quota()
    if quota < min(cores, workers):
        return f"The container's CPU quota confines {workers} workers to {in_cores(quota)}."
    if cores >= workers:
        return ""
    if cores < (os.cpu_count() or 1):
        return f"Their CPU affinity confines {workers} workers to {in_cores(cores)}."
    return f"The {workers} workers share the machine's {in_cores(cores)}."


def in_cores(count: float) -> str:
    return "1 core" if count == 1 else f"{count:g} cores"
