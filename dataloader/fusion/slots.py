"""Letting a fused transform write each sample into its place in the batch's shared memory.

A transform cannot know where its result will end up: the dataset may change it, keep it, or return
something else. So a worker learns from one batch which calls were collated untouched, and gives
those their slots in the next. The collation checks the addresses, and copies if they are not in
order. A wrong guess thus costs one copy.
"""

import math
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.batch_loader import Allocate
from dataloader.core.context import SampleContext, current

_BYTE = np.dtype(np.uint8)


@dataclass
class _Column:
    """What the n-th call of a transform has made for each sample."""

    size: int  # Each slot has this many bytes.
    batch: NDArray[np.uint8] | None  # Without it, the samples have memory of their own.
    addresses: dict[int, int] = field(default_factory=dict)
    arrays: list["weakref.ref[NDArray[Any]]"] = field(default_factory=list)
    is_collated: bool = False


class BatchSlots:
    """One worker's slots. A call gets them once an earlier batch has shown that it is worth it.

    That is so if its results were collated as they were, and the dataset kept none of them.
    `abandon` takes memory out of use that the dataset has kept after all.
    """

    def __init__(self, abandon: Callable[[NDArray[Any]], None], worthwhile: frozenset[int]) -> None:
        self._abandon = abandon
        self.worthwhile = worthwhile
        self._barred: set[int] = set()  # One kept sample holds a whole batch, so once is enough.
        self._owner = os.getpid()
        self._clear()

    def begin(self, context: SampleContext, count: int, allocate: Allocate) -> None:
        """Offer slots to the samples of this context, until `end`."""
        self._count = count
        self._allocate: Allocate = allocate
        _offers[context] = self

    def _clear(self) -> None:
        self._count = 0
        self._allocate = np.empty
        self._columns: list[_Column] = []
        self._offset = -1
        self._call = 0

    def take(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if os.getpid() != self._owner:  # A process that the dataset forked would share the batch.
            return np.empty(shape, dtype)
        self._call = self._call + 1 if offset == self._offset else 0
        self._offset = offset
        size = math.prod(shape) * dtype.itemsize
        if self._call == len(self._columns):
            wanted = self._call in self.worthwhile and offset == 0
            batch = self._allocate((self._count, size), _BYTE) if wanted else None
            self._columns.append(_Column(size, batch))
        column = self._columns[self._call]
        if size != column.size or offset in column.addresses or offset >= self._count:
            return np.empty(shape, dtype)
        memory = np.empty(size, _BYTE) if column.batch is None else column.batch[offset]
        # Every view and tensor keeps this root array alive, so it alone tells what was kept.
        root = np.frombuffer(memory.data, dtype)
        column.addresses[offset] = root.ctypes.data
        column.arrays.append(weakref.ref(root))
        return root.reshape(shape)

    def stacked(self, addresses: Iterable[int], size: int) -> NDArray[np.uint8] | None:
        """Return the bytes of the batch that contiguous arrays of `size` bytes already form."""
        fitting = [each for each in self._columns if each.size == size and not each.is_collated]
        places = dict(enumerate(addresses)) if fitting else {}
        for column in fitting:
            if column.addresses == places:
                column.is_collated = True
                return None if column.batch is None else column.batch[: len(places)].ravel()
        return None

    def end(self, context: SampleContext) -> None:
        """Call this once the loader has dropped the samples."""
        del _offers[context]
        columns = self._columns
        self._clear()
        if not columns:
            return
        worthwhile = set()
        for call, column in enumerate(columns):
            is_kept = any(array() is not None for array in column.arrays)
            if is_kept and column.batch is not None:
                self._abandon(column.batch)
                self._barred.add(call)
            if column.is_collated and not is_kept and call not in self._barred:
                worthwhile.add(call)
        self.worthwhile = frozenset(worthwhile)


# A loader inside a sample has a context of its own, and so gets none of the outer batch's slots.
_offers: dict[SampleContext | None, BatchSlots] = {}


def array_for_sample(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return memory for a transform's result, which is the sample's slot if it has one."""
    context = current.context
    if context is None or context not in _offers:
        return np.empty(shape, dtype)
    return _offers[context].take(context.offset, shape, dtype)


def already_stacked(addresses: Iterable[int], size: int) -> NDArray[np.uint8] | None:
    """Return the batch's bytes, if a fused transform has written these arrays into their slots."""
    slots = _offers.get(current.context)
    return None if slots is None else slots.stacked(addresses, size)
