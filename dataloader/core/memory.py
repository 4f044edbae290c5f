"""The memory of a tensor, without a call to its `numpy`. That would forbid resizing it."""

import ctypes
import sys

# One type of array serves all sizes, since ctypes keeps each type that it has made.
_AnyBytes = ctypes.c_ubyte * sys.maxsize


def memory_at(address: int, count: int) -> memoryview:
    """The caller has to keep the owner of these bytes alive."""
    return memoryview(_AnyBytes.from_address(address)).cast("B")[:count]
