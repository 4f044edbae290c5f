"""What this process may use of the machine: its cores, its memory, and files in that memory."""

import ctypes
import functools
import math
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

if sys.platform == "win32":
    from dataloader.core import windows

_GROUPS = "/proc/self/cgroup"
_GROUP_ROOT = "/sys/fs/cgroup"
_MEMORY_INFO = "/proc/meminfo"
_CORE_TIMES = "/proc/stat"
# For each version of control groups, these are two files and the start of the names in a third.
_GROUP_MEMORY = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_CLOSE_ON_EXEC = 1  # This is MFD_CLOEXEC.
_MEMFD_CALLS = {"x86_64": 319, "aarch64": 279, "ppc64le": 360}


def memfd_create(name: str) -> int:
    """Do as `os.memfd_create`, which a Python built against an old C library lacks, as conda's."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "memfd_create"):
        descriptor: int = libc.memfd_create(name.encode(), _CLOSE_ON_EXEC)
    else:  # Before glibc 2.27 there is only the system call. An unknown number gives ENOSYS.
        call = ctypes.c_long(_MEMFD_CALLS.get(platform.machine(), -1))
        descriptor = libc.syscall(call, name.encode(), ctypes.c_long(_CLOSE_ON_EXEC))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def allowed_cores(pid: int = 0) -> frozenset[int]:
    """Return the cores that a process may run on, or by default the calling thread."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(pid))
    return frozenset(range(os.cpu_count() or 1))


def cpu_quota() -> float:
    """Return how many cores' worth of time the container allows, which may be infinite."""
    quota = math.inf
    for folder in _group_folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # Without a quota, the file says "max" or -1.
                words = " ".join((folder / name).read_text() for name in names).split()
                allowed, period = map(int, words)
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def count_cores() -> int:
    return math.ceil(min(len(allowed_cores()), cpu_quota()))


class CoreTimes(NamedTuple):
    """The seconds of the allowed cores since the machine started, added up."""

    idle: float
    stolen: float  # The host of a virtual machine has given these to others.


def read_core_times() -> CoreTimes | None:
    """Return None outside Linux."""
    if sys.platform != "linux":
        return None
    names = {b"cpu%d" % core for core in allowed_cores()}
    with suppress(OSError, ValueError, IndexError), open(_CORE_TIMES, "rb") as lines:
        rows = [line.split() for line in lines if line.partition(b" ")[0] in names]
        tick = 1 / os.sysconf("SC_CLK_TCK")
        # A core on which a process waits for storage is free for another.
        idle = sum(int(row[4]) + int(row[5]) for row in rows)
        stolen = sum(int(row[8]) for row in rows)
        # A sandbox such as gVisor lists cores that have never counted anything.
        return CoreTimes(idle * tick, stolen * tick) if idle else None
    return None


def total_memory() -> float:
    """Return the bytes of the machine or else of the container, or infinity if they are unknown."""
    if sys.platform == "win32":
        return int(windows.memory_status().total)
    total = math.inf
    with suppress(ValueError):
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for folder in _group_folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                total = min(total, int((folder / name).read_text()))
    return total


def free_memory() -> float:
    """Return the bytes that the machine and the container both have left, or could get back."""
    if sys.platform == "win32":
        return int(windows.memory_status().free)
    free = total_memory()
    with suppress(OSError, KeyError):
        free = min(free, read_counts(Path(_MEMORY_INFO))["MemAvailable:"] * 1024)
    for folder in _group_folders("memory"):
        for limit, usage, prefix in _GROUP_MEMORY:
            with suppress(OSError, ValueError, KeyError):
                counts = read_counts(folder / "memory.stat")
                # The page cache counts as used, but gives way.
                files = counts[f"{prefix}active_file"] + counts[f"{prefix}inactive_file"]
                used = int((folder / usage).read_text()) - files
                free = min(free, int((folder / limit).read_text()) - used)
    return max(free, 0)


def release_free_memory() -> None:
    """Make glibc give back what was freed between blocks that are still in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def read_counts(path: Path) -> dict[str, int]:
    """Read those lines of a kernel's file that have a name and a number."""
    lines = map(str.split, path.read_text().splitlines())
    return {words[0]: int(words[1]) for words in lines if words[1:] and words[1].isdecimal()}


@functools.cache
def _group_folders(controller: str) -> list[Path]:
    """Find this process's control group and the groups around it, in either version's layout."""
    folders = []
    with suppress(OSError), open(_GROUPS) as groups:
        for line in groups:
            _, kinds, group = line.strip().split(":", 2)
            if not kinds or controller in kinds.split(","):
                parts = group.split("/")
                # A kernel may list "cpuacct,cpu" for the folder "cpu,cpuacct", or for "cpu".
                tops = (kinds, ",".join(sorted(kinds.split(","))), controller) if kinds else ("",)
                for top in dict.fromkeys(tops):
                    folders += [Path(_GROUP_ROOT, top, *parts[: n + 1]) for n in range(len(parts))]
    return [folder for folder in folders if os.path.isdir(folder)]
