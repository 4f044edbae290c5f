"""A block of memory that two processes map. The system frees it when both have let go or died.

On Linux it is a memfd, so the size of /dev/shm does not matter. On macOS it is POSIX shared memory,
whose name is removed at once. There the descriptor crosses, and both sides close it. On Windows it
has a name, which lasts as long as any mapping.

`multiprocessing.shared_memory` would keep a descriptor for each block, of which macOS allows 256,
and a name that only a further process could remove after a kill.
"""

import ctypes
import functools
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from dataloader.core.machine import memfd_create
from dataloader.core.system import uses_linux

Key = int | str  # This is a block's descriptor, or on Windows its name.

_ZEROS = bytes(1 << 16)

mapped: set[int] = set()  # It holds the address of each block in this process.


def _new_name() -> str:
    return f"dataloader-{os.urandom(9).hex()}"  # With its slash, macOS allows 31 characters.


if sys.platform == "win32":

    class Mapping:
        address = 0

        def __init__(self, key: Key, size: int) -> None:
            assert isinstance(key, str)
            self.size = size
            self._mapped = mapped
            self._memory = mmap.mmap(-1, size, tagname=key)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
            mapped.add(self.address)

        def __del__(self) -> None:
            self._mapped.discard(self.address)

    @contextmanager
    def new_block(size: int) -> Iterator[Key]:
        """The first mapping makes the memory."""
        yield _new_name()

else:

    class Mapping:
        """Like `mmap.mmap`, but without a descriptor of its own."""

        address = 0

        def __init__(self, key: Key, size: int) -> None:
            self.size = size
            self._unmap = _libc().munmap
            self._mapped = mapped
            access = mmap.PROT_READ | mmap.PROT_WRITE
            flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if uses_linux() else 0)
            address = _libc().mmap(None, size, access, flags, key, 0)
            if address == ctypes.c_void_p(-1).value:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            self.address = address
            mapped.add(address)

        def __del__(self) -> None:
            if self.address:
                self._mapped.discard(self.address)
                self._unmap(self.address, self.size)

    @contextmanager
    def new_block(size: int) -> Iterator[Key]:
        """Yield its descriptor. A lack of memory is an error here, and not a bus error later."""
        descriptor = memfd_create("dataloader") if uses_linux() else _open_posix_memory()
        try:
            if uses_linux():
                _fill(descriptor, size)
            elif hasattr(os, "posix_fallocate"):
                os.posix_fallocate(descriptor, 0, size)
            else:
                os.ftruncate(descriptor, size)
            yield descriptor
        finally:
            os.close(descriptor)

    @functools.cache
    def _libc() -> ctypes.CDLL:
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_void_p
        libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
        return libc

    def _open_posix_memory() -> int:
        calls = import_module("_posixshmem")  # It is the base of `multiprocessing.shared_memory`.
        name = f"/{_new_name()}"
        descriptor: int = calls.shm_open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        calls.shm_unlink(name)
        return descriptor

    def _fill(descriptor: int, size: int) -> None:
        """Pages that were written are mapped many at a time, and those of `fallocate` singly."""
        done = 0
        while done < size:
            whole, rest = divmod(size - done, len(_ZEROS))
            done += os.pwritev(descriptor, [_ZEROS] * min(whole, 256) or [_ZEROS[:rest]], done)
