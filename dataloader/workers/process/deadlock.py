"""Seeing that a worker process can never wake. Linux only.

A fork copies every lock as it is, but only one thread. A lock that another thread held stays held
for ever, and a library's thread pool has no threads left to do its work.

Nothing here depends on how long a sample takes. A process is deadlocked if each of its threads
waits, without a timeout, on a futex that no other process can reach. A read, a sleep, a timed wait
and a lock in shared memory all fail that test. The threads are read one after another, so it takes
two looks with no switch of context between them to show that all were asleep at once.
"""

import os
import platform
from pathlib import Path

from dataloader.core.tasks import Task

SECONDS_BETWEEN_LOOKS = 2.0

_FUTEX_CALLS = {"x86_64": "202", "aarch64": "98", "riscv64": "98", "ppc64le": "221"}
_WAITS = (0, 9)  # These are FUTEX_WAIT and FUTEX_WAIT_BITSET.
_COMMAND_BITS = 127
_PRIVATE_FLAG = 128

# This maps each thread to the counts of its switches of context.
Sleepers = dict[str, list[str]]


def find_sleepers(pid: int) -> Sleepers | None:
    """Return None if any thread may wake, or if the system does not say."""
    process = Path("/proc", str(pid))
    sleepers = {}
    try:
        for name in os.listdir(process / "task"):
            thread = process / "task" / name
            if not _waits_for_ever(process, thread):
                return None
            status = (thread / "status").read_text(errors="replace").splitlines()
            sleepers[name] = [line for line in status if "ctxt_switches" in line]
    except OSError:
        return None
    return sleepers or None


def explain(worker: int, task: Task, was_forked: bool) -> str:
    text = (
        f"worker {worker} is in a deadlock, with {task} in flight: each of its threads waits for "
        "a lock that none of them will release."
    )
    if not was_forked:
        return f"{text} Look for a lock that the dataset takes twice, or never releases."
    return (
        f"{text} The fork may have copied a lock that was held, or left a library's thread pool "
        "behind, as with polars. Pass multiprocessing_context='spawn', or do not use that lock or "
        "library before the workers start."
    )


def _waits_for_ever(process: Path, thread: Path) -> bool:
    call, *arguments = (thread / "syscall").read_text().split()
    if call != _FUTEX_CALLS.get(platform.machine()):
        return False
    address, operation, _, timeout = (int(each, 16) for each in arguments[:4])
    if operation & _COMMAND_BITS not in _WAITS or timeout:
        return False
    # Joining a thread waits without the flag, though on memory that no other process has.
    return bool(operation & _PRIVATE_FLAG) or _is_private(process, address)


def _is_private(process: Path, address: int) -> bool:
    for line in (process / "maps").read_bytes().splitlines():
        span, permissions, *_ = line.split()
        start, end = (int(each, 16) for each in span.split(b"-"))
        if start <= address < end:
            return permissions.endswith(b"p")
    return False
