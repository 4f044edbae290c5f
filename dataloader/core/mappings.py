"""Giving this process its own copy of memory that it shares, at the same address. Linux only."""

import ctypes
import mmap
import os

_MOVE_TO_ADDRESS = 3  # These are MREMAP_MAYMOVE and MREMAP_FIXED.
_FAILED = ctypes.c_void_p(-1).value


def replace_with_copy(address: int, size: int) -> None:
    """The copy is still shared with any process that is forked later."""
    libc = _libc()
    access = mmap.PROT_READ | mmap.PROT_WRITE
    copy = libc.mmap(None, size, access, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, 0)
    _require(copy != _FAILED)
    ctypes.memmove(copy, address, size)
    _require(libc.mremap(copy, size, size, _MOVE_TO_ADDRESS, address) != _FAILED)


def make_read_only(address: int, size: int) -> None:
    _require(_libc().mprotect(address, size, mmap.PROT_READ) == 0)


def _libc() -> ctypes.CDLL:
    pointer = ctypes.c_void_p
    size = ctypes.c_size_t
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = libc.mremap.restype = pointer
    libc.mmap.argtypes = [pointer, size, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.mremap.argtypes = [pointer, size, size, ctypes.c_int, pointer]
    libc.mprotect.argtypes = [pointer, size, ctypes.c_int]
    return libc


def _require(has_worked: bool) -> None:
    if not has_worked:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
