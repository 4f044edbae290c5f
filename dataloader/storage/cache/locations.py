"""Where a cache file lies: in a folder, or in memory that ends with its last user."""

import functools
import glob
import hashlib
import os
import re
import shutil
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, ClassVar

from dataloader.core.machine import free_memory, memfd_create
from dataloader.core.stored import Keys, Stored, stored_value
from dataloader.core.system import uses_linux
from dataloader.storage.cache.scratch import ScratchFile, all_scratch_files, find_scratch_file
from dataloader.storage.locks import locked
from dataloader.storage.urls import is_url

_IN_MEMORY = re.compile(r"/memfd:dataloader-\w+\.cache \(deleted\)")
_SEARCH_LASTS = 5.0  # Other caches are looked for again after this many seconds.


def _name(index_file: str) -> str:
    real = os.fsencode(index_file if is_url(index_file) else os.path.realpath(index_file))
    return f"dataloader-{hashlib.blake2b(real, digest_size=8).hexdigest()}.cache"


def _size(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0


def _is_of_no_use_to_us(path: str) -> bool:
    """Another user's file may be read, but what we add to it would be theirs to read too."""
    if sys.platform == "win32":  # A file there has the permissions of its folder.
        return False
    if not os.path.exists(path) or os.stat(path).st_uid == os.geteuid():
        return False
    return os.access(path, os.W_OK) or not os.access(path, os.R_OK)


# Default budgets follow what is free at the moment, so that several caches cannot use it all up.


def _half_of_the_disk(folder: str, path: str) -> int:
    """Allow half of the space that the disk would have without this cache."""
    with suppress(OSError):
        return (shutil.disk_usage(folder).free + _size(path)) // 2
    return 0


class Folder(Stored):
    _stored_as: ClassVar[Keys] = {"path": "path", "title": "title", "_folder": "folder"}

    def __init__(self, folder: str, index_file: str) -> None:
        self._folder = os.path.abspath(folder)
        path = os.path.join(self._folder, _name(index_file))
        if _is_of_no_use_to_us(path):
            path = f"{path.removesuffix('.cache')}-{os.geteuid()}.cache"
        self.path = self.title = path

    def default_budget(self) -> int:
        return _half_of_the_disk(self._folder, self.path)


class _InMemory:
    title = "in memory"
    path: str

    def default_budget(self) -> int:
        """Allow a quarter of the memory that would be free without it, and half to all caches."""
        free = free_memory() + _size(self.path)
        others = self._size_of_others()
        return int(max(min(free / 4, (free + others) / 2 - others), 0))

    def _size_of_others(self) -> int:
        return 0


class Memory(_InMemory):
    """In a memfd, the size of /dev/shm does not matter, and a killed job leaves nothing behind."""

    def __init__(self, index_file: str, name: str | None = None) -> None:
        self._index_file = index_file
        self._name = name or _name(index_file)
        with ExitStack() as stack:
            # Ranks start together, and only one may create it. Failing that, each has its own.
            # The index file would not do as the lock: NFS locks only what is open for writing.
            with suppress(OSError):
                lock = os.open("/proc", os.O_RDONLY)
                stack.callback(os.close, lock)
                stack.enter_context(locked(lock, patience=5))
            fd = _join(self._name)
            fd = memfd_create(self._name) if fd is None else fd
        self.path = f"/proc/self/fd/{fd}"
        weakref.finalize(self, os.close, fd).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_value("cache in memory", self._index_file, self._name)

    def _size_of_others(self) -> int:
        sizes = {}
        for link in _links_to_caches(int(time.monotonic() / _SEARCH_LASTS)):
            with suppress(OSError):
                about = os.stat(link)
                sizes[about.st_ino] = about.st_blocks * 512
        sizes.pop(os.stat(self.path).st_ino, None)
        return sum(sizes.values())


@functools.lru_cache(1)
def _links_to_caches(period: int) -> list[str]:
    """The argument only shows that time has passed. A search may read thousands of links."""
    return [link for link, target in _open_files() if _IN_MEMORY.fullmatch(target)]


def _open_files() -> Iterator[tuple[str, str]]:
    """Yield a link to each file that a process of this user has open, and what it points to."""
    for process in ["/proc/self", *glob.glob("/proc/[0-9]*")]:
        with suppress(OSError):
            if os.stat(process).st_uid != os.geteuid():
                continue
            for number in os.listdir(f"{process}/fd"):
                with suppress(OSError):
                    yield f"{process}/fd/{number}", os.readlink(f"{process}/fd/{number}")


def _join(name: str) -> int | None:
    """Open the memfd of this name, if a process of the same user has it."""
    wanted = f"/memfd:{name} (deleted)"
    for link in (link for link, target in _open_files() if target == wanted):
        with suppress(OSError):
            fd = os.open(link, os.O_RDONLY | os.O_NONBLOCK)
            # Its holder may have given the number to another file meanwhile.
            if os.readlink(f"/proc/self/fd/{fd}") == wanted:
                return fd
            os.close(fd)
    return None


class Temporary(_InMemory, Stored):
    """This stands in for a memfd. Workers share it, and ranks do not."""

    _stored_as: ClassVar[Keys] = {"path": "path", "_file": None}

    def __init__(self) -> None:
        self._file: ScratchFile | None = ScratchFile()
        self.path = self._file.path

    def __setstate__(self, state: Any) -> None:
        """A copy shares the file. One that was stored, and has outlived it, starts another."""
        super().__setstate__(state)
        self._file = find_scratch_file(self.path)
        if not os.path.exists(self.path):
            self._file = ScratchFile()
            self.path = self._file.path

    def default_budget(self) -> int:
        on_disk = _half_of_the_disk(os.path.dirname(self.path), self.path)
        return min(super().default_budget(), on_disk)

    def _size_of_others(self) -> int:
        paths = all_scratch_files(int(time.monotonic() / _SEARCH_LASTS))
        return sum(map(_size, paths - {self.path}))


# As with a memfd, all who ask for one name share a cache.
_temporaries: "weakref.WeakValueDictionary[str, Temporary]" = weakref.WeakValueDictionary()

CacheLocation = Folder | Memory | Temporary


def find_location(cache: str | os.PathLike[str], index_file: str) -> CacheLocation:
    if cache != "memory":
        return Folder(os.path.expanduser(cache), index_file)
    return in_memory(index_file)


def in_memory(index_file: str, name: str | None = None) -> Memory | Temporary:
    """A pickle from Linux comes here too, on whichever system it is opened."""
    if uses_linux():
        with suppress(OSError):  # A sandbox may forbid memfds.
            return Memory(index_file, name)
    name = name or _name(index_file)
    place = _temporaries.get(name) or Temporary()
    _temporaries[name] = place
    return place
