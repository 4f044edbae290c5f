"""Where a cache file lies: in a folder, or in memory that ends with its last user."""

import functools
import glob
import hashlib
import os
import shutil
import sys
import tempfile
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from dataloader.vision.cache.store import locked

LINUX = sys.platform == "linux"


def _name(index_file: str) -> str:
    real = os.fsencode(os.path.realpath(index_file))
    return f"dataloader-{hashlib.blake2b(real, digest_size=8).hexdigest()}.cache"


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


# Default budgets follow what is free at the moment, so that several caches cannot use it all up.


class Folder:
    def __init__(self, folder: str, index_file: str) -> None:
        self._folder = os.path.abspath(folder)
        self.path = self.title = os.path.join(self._folder, _name(index_file))

    def default_budget(self) -> int:
        """Allow half of the space that the disk would have without this cache."""
        with suppress(OSError):
            return (shutil.disk_usage(self._folder).free + _size(self.path)) // 2
        return 0


class _InMemory:
    title = "in memory"
    path: str

    def default_budget(self) -> int:
        """Allow a quarter of the memory that would be free without it, or of the container's."""
        free = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        with suppress(OSError, IndexError), open("/proc/meminfo") as file:
            free = int(file.read().split("MemAvailable:")[1].split()[0]) * 1024 + _size(self.path)
        for limit in _memory_limits():
            with suppress(OSError, ValueError), open(limit) as file:
                free = min(free, int(file.read()))
        return free // 4


@functools.cache
def _memory_limits() -> list[str]:
    """Find the files that may limit this process's control group, or a group around it."""
    files = []
    with suppress(OSError), open("/proc/self/cgroup") as groups:
        for line in groups:
            _, kinds, group = line.strip().split(":", 2)
            if not kinds or "memory" in kinds.split(","):
                name, parts = "memory.limit_in_bytes" if kinds else "memory.max", group.split("/")
                folders = ("/".join(parts[: n + 1]) for n in range(len(parts)))
                files += [f"/sys/fs/cgroup/{kinds}/{folder}/{name}" for folder in folders]
    return [file for file in files if os.path.exists(file)]


class Memory(_InMemory):
    """In a memfd, the size of /dev/shm does not matter, and a killed job leaves nothing behind."""

    def __init__(self, index_file: str, name: str | None = None) -> None:
        self._index_file, self._name = index_file, name or _name(index_file)
        with ExitStack() as stack:
            # Ranks start together, and only one may create it. Failing that, each has its own.
            with suppress(OSError):
                lock = os.open(index_file, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, lock)
                stack.enter_context(locked(lock, patience=5))
            fd = _join(self._name)
            fd = os.memfd_create(self._name) if fd is None else fd
        self.path = f"/proc/self/fd/{fd}"
        weakref.finalize(self, os.close, fd).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self._index_file, self._name)


def _join(name: str) -> int | None:
    """Open the memfd of this name, if a process of the same user has it."""
    wanted = f"/memfd:{name} (deleted)"
    for process in ["/proc/self", *glob.glob("/proc/[0-9]*")]:
        with suppress(OSError):
            if os.stat(process).st_uid != os.geteuid():
                continue
            for link in glob.glob(f"{process}/fd/*"):
                with suppress(OSError):
                    if os.readlink(link) == wanted:
                        fd = os.open(link, os.O_RDONLY | os.O_NONBLOCK)
                        # Its holder may have given the number to another file meanwhile.
                        if os.readlink(f"/proc/self/fd/{fd}") == wanted:
                            return fd
                        os.close(fd)
    return None


class Temporary(_InMemory):
    """This stands in for a memfd. Workers share it, and ranks do not."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="dataloader-")
        self.path = os.path.join(folder, "cache")
        weakref.finalize(self, _remove, folder, os.getpid())


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


Place = Folder | Memory | Temporary


def find_place(cache: str | os.PathLike[str], index_file: str) -> Place:
    if cache != "memory":
        return Folder(os.path.expanduser(cache), index_file)
    return Memory(index_file) if LINUX else Temporary()
