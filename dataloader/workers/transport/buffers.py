"""Batch memory that is reused, because fresh pages cost as much as filling them."""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.errors import BatchTooLargeError
from dataloader.core.machine import total_memory

SMALL = 128 * 1024  # Below this many bytes, malloc reuses memory well enough.
_SURE_TO_FIT = 1 << 28  # Up to this many bytes, the machine is not asked.


def require_room(size: int) -> None:
    """Refuse a batch that would get the process killed, or the machine frozen, as it is filled."""
    if size > _SURE_TO_FIT and size > (memory := total_memory()):
        raise BatchTooLargeError(
            f"one batch would take {size / 1e9:,.1f} GB, and this machine or container has "
            f"{memory / 1e9:,.1f} GB of memory: lower batch_size, or make the samples smaller"
        )


class BufferPool:
    """Lends memory until the last view of it is gone. It takes no lock, and never runs dry."""

    def __init__(self, spare: int) -> None:
        self._free: deque[mmap.mmap] = deque(maxlen=spare)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < SMALL:
            return np.empty(shape, dtype)
        require_room(size)
        block = self._take(size)
        # Every view and tensor keeps this root array alive, so it alone tells when to reuse.
        root = np.frombuffer(block, dtype, count)
        weakref.finalize(root, _give_back, weakref.ref(self), block).atexit = False
        return root.reshape(shape)

    def close(self) -> None:
        """Drop the spare memory, and from now on whatever comes back."""
        self._free = deque(maxlen=0)

    def _take(self, size: int) -> mmap.mmap:
        with suppress(IndexError):
            while len(block := self._free.pop()) < size:
                pass  # Batches have grown, so the small blocks are let go.
            return block
        return _new_block(size)


def _give_back(owner: "weakref.ref[BufferPool]", block: mmap.mmap) -> None:
    pool = owner()
    if pool is not None:
        pool._free.append(block)


def _new_block(size: int) -> mmap.mmap:
    """Map anonymous pages, which are aligned and go back to the system when they are freed."""
    if not hasattr(mmap, "MAP_PRIVATE"):
        return mmap.mmap(-1, size)
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and not always.
        block.madvise(mmap.MADV_HUGEPAGE)
    return block
