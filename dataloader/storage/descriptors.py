"""Open files, with the same behaviour on Windows as elsewhere."""

import os
import stat
import sys
from typing import NamedTuple

if sys.platform == "win32":
    from dataloader.core import windows


class FileStatus(NamedTuple):
    is_regular: bool
    inode: int
    size: int
    modified: int  # These two are nanoseconds since 1970.
    changed: int  # Unlike the time of modification, this one is not set back by `os.utime`.


def status_of(file: str | bytes | os.PathLike[str] | int) -> FileStatus:
    about = os.stat(file)
    is_regular = stat.S_ISREG(about.st_mode)
    changed = about.st_ctime_ns
    if sys.platform == "win32" and is_regular:
        changed = windows.time_of_change(file)
    inode = about.st_ino % (1 << 64)  # ReFS has longer ones.
    return FileStatus(is_regular, inode, about.st_size, about.st_mtime_ns, changed)


def open_descriptor(path: str, flags: int, mode: int = 0o600) -> int:
    if sys.platform == "win32":
        return windows.open_shared(path, flags)
    return os.open(path, flags, mode)


def read_at(descriptor: int, size: int, at: int) -> bytes:
    """Several threads and processes may share the file. On Windows, its position moves."""
    if sys.platform == "win32":
        return windows.pread(descriptor, size, at)
    return os.pread(descriptor, size, at)


def write_at(descriptor: int, data: bytes | memoryview, at: int) -> int:
    if sys.platform == "win32":
        return windows.pwrite(descriptor, data, at)
    return os.pwrite(descriptor, data, at)


def peek(descriptor: int, size: int) -> bytes:
    """Read the start of a file that the caller is reading too, and keep its position."""
    if sys.platform == "win32":
        place = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            return windows.pread(descriptor, size, 0)
        finally:
            os.lseek(descriptor, place, os.SEEK_SET)
    return os.pread(descriptor, size, 0)


def used_bytes(descriptor: int) -> int:
    """The holes of a file take no space, except on Windows."""
    about = os.fstat(descriptor)
    if sys.platform == "win32":
        return about.st_size
    return min(about.st_size, about.st_blocks * 512)
