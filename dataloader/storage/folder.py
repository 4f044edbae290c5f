"""Files in this machine's file system."""

import os
import stat
import struct
import time
from collections.abc import Sequence
from typing import BinaryIO

from dataloader.core.cancellation import check_cancelled
from dataloader.core.extension import native
from dataloader.core.steps import READ, timed_as
from dataloader.core.stored import Stored
from dataloader.storage.descriptors import FileStatus

# This is a file's inode and size, and the seconds and nanoseconds of its last modification and
# its last change. Disk caches hold keys that were made of these bytes.
Stamp = tuple[int, int, int, int, int, int]
STAMP = struct.Struct("<Q5q")

# File times advance in ticks, so a second change within one tick would not show.
_TICK = 0.02
_COARSE_TICK = 2.0  # Some file systems keep only whole seconds.
_SECOND = 10**9


class FolderSource(Stored):
    @timed_as(READ)
    def open(self, path: str) -> BinaryIO:
        return open(path, "rb", opener=_open_regular)

    def read_many(self, paths: Sequence[str], max_bytes: int) -> Sequence[str]:
        return paths

    def fingerprints(self, paths: Sequence[str]) -> Sequence[bytes | None]:
        names = tuple(paths)
        stamps: list[Stamp | None] = []
        while len(stamps) < len(names):
            check_cancelled()
            stamps += native.stat_files(names[len(stamps) :])
        return [STAMP.pack(*stamp) if stamp else None for stamp in _settled(stamps)]

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def list_files(self, folder: str) -> list[str]:
        try:
            with os.scandir(folder) as entries:
                return [entry.name for entry in entries if not entry.is_dir()]
        except (OSError, ValueError):  # Loading each image will say what is wrong.
            return []


LOCAL_FILES = FolderSource()


def read_local(path: str, max_bytes: int) -> bytes:
    """Return nothing for a file that is larger, or that cannot be read."""
    try:
        with LOCAL_FILES.open(path) as file:
            return file.read() if os.fstat(file.fileno()).st_size <= max_bytes else b""
    except (OSError, ValueError):
        return b""


def _open_regular(path: str, flags: int) -> int:
    """Opening a pipe would wait for a writer, and reading a device might never end."""
    kind = os.stat(path).st_mode
    if not stat.S_ISREG(kind) and not stat.S_ISDIR(kind):
        raise OSError("not a regular file")
    return os.open(path, flags)


def settled_stamp(about: FileStatus) -> bytes | None:
    """Return a regular file's stamp, unless a further change might leave that as it is."""
    tick = _TICK if about.changed % _SECOND else _COARSE_TICK
    if not about.is_regular or abs(time.time() - about.changed / _SECOND) < tick:
        return None
    times = *divmod(about.modified, _SECOND), *divmod(about.changed, _SECOND)
    return STAMP.pack(about.inode, about.size, *times)


def _settled(stamps: list[Stamp | None]) -> list[Stamp | None]:
    """Wait out the tick in which a file was changed. Where that is long, leave the file out."""
    now = time.time()
    wait = 0.0
    for at, stamp in enumerate(stamps):
        if stamp and abs(age := now - stamp[4] - stamp[5] * 1e-9) < _COARSE_TICK:
            if stamp[5]:
                wait = max(wait, min(_TICK - age, _TICK))
            else:
                stamps[at] = None
    if wait:
        time.sleep(wait)
    return stamps
