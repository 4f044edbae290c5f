"""Reused shared memory for a worker's large arrays.

Each block is announced once, and both sides map it. A batch then only names the blocks that it
borrows, and those go back to the worker when the loop has let go of them.
"""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pickle import PickleBuffer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.errors import DataLoaderError
from dataloader.core.steps import NEW_MEMORY, timed_as
from dataloader.core.unsupported import Unsupported
from dataloader.workers.transport.blocks import Key, Mapping, mapped, new_block
from dataloader.workers.transport.buffers import SMALL, require_room

BlockLoan = tuple[int, int]  # This is a block's number, and how many of its bytes are in use.
Buffer = BlockLoan | bytearray  # An array that has found no block travels as its bytes.

# Linux allows a process about 65,000 mappings. Past this many, kept batches are copies.
MAX_MAPPINGS = 20_000

_forks = [0]


def _count_fork() -> None:
    _forks[0] += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


class _View:
    """The base of an array over a mapping. It lives as long as any view of that array."""

    def __init__(self, mapping: Mapping, size: int) -> None:
        self._mapping = mapping
        self.__array_interface__ = {
            "version": 3,
            "data": (mapping.address, False),
            "shape": (size,),
            "typestr": "|u1",
        }


class _Lease(_View):
    def __init__(self, mapping: Mapping, loan: BlockLoan, returned: deque[int]) -> None:
        super().__init__(mapping, loan[1])
        self._number = loan[0]
        self._returned = returned
        self._forks = _forks
        self._forks_before = _forks[0]

    def __del__(self) -> None:
        # A child that was forked meanwhile may still be looking at this memory.
        if self._forks[0] == self._forks_before:
            self._returned.append(self._number)


@dataclass(eq=False)
class _Block:
    number: int
    mapping: Mapping
    last_used: int = 0
    free: bool = False
    view: "weakref.ref[_View] | None" = None  # All arrays from `allocate` keep this alive.

    @property
    def is_held(self) -> bool:
        return self.view is not None and self.view() is not None


class Lender:
    """The worker's side of shared memory. It forgets blocks unused for `patience` batches."""

    def __init__(self, announce: Callable[[int, int, Key], None], patience: int) -> None:
        self._announce = announce  # It sends a new block's number, size and key.
        self._patience = patience
        self._blocks: dict[int, _Block] = {}
        self._numbers = count()
        self._batch = 0
        self._taken: dict[int, _Block] = {}  # These are the present batch's, by address.
        self._loans: list[BlockLoan] = []
        self._abandoned: list[int] = []

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        require_room(size)
        block = self._take(size)
        if block is None:
            return np.empty(shape, dtype)
        view = _View(block.mapping, size)
        block.view = weakref.ref(view)
        return np.asarray(view).view(dtype).reshape(shape)

    def lend(self, buffer: PickleBuffer) -> bool:
        """A pickler's `buffer_callback`: True keeps the buffer inside the pickle."""
        raw = buffer.raw()
        if raw.nbytes < SMALL:
            return True
        data = np.frombuffer(raw, np.uint8)
        block = self._taken.get(data.ctypes.data)
        if block is None or any(number == block.number for number, _ in self._loans):
            block = self._take(data.size)
            if block is None:
                return True
            np.asarray(_View(block.mapping, data.size))[:] = data
        self._loans.append((block.number, data.size))
        return False

    def abandon(self, array: NDArray[Any]) -> None:
        """Leave an array to the user's code, which has kept a view. It is sent as a copy."""
        block = self._taken.pop(array.ctypes.data, None)
        if block is not None:
            self._abandoned.append(self._blocks.pop(block.number).number)

    def end_batch(self, sent: bool) -> tuple[list[Buffer], list[int]]:
        """Return the batch's loans, and the blocks that the other side should forget."""
        loans = list(map(self._copy_if_held, self._loans)) if sent else []
        self._loans = []
        self._batch += 1
        abandoned = self._abandoned
        self._abandoned = []
        if not self._blocks:
            return loans, abandoned
        lent = {loan[0] for loan in loans if isinstance(loan, tuple)}
        self.take_back({block.number for block in self._taken.values()} - lent)
        self._taken.clear()
        old = [n for n, b in self._blocks.items() if self._batch - b.last_used > self._patience]
        for number in old:
            del self._blocks[number]
        return loans, old + abandoned

    def take_back(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number in self._blocks:
                self._blocks[number].free = True

    def _copy_if_held(self, loan: BlockLoan) -> Buffer:
        """The user's code has kept such an array, and may write to it again."""
        number, size = loan
        block = self._blocks[number]
        if not block.is_held:
            return loan
        held = np.asarray(_View(block.mapping, size))
        spare = self._take(size)
        if spare is None:
            return bytearray(held.data)
        np.asarray(_View(spare.mapping, size))[:] = held
        return spare.number, size

    def _is_unused(self, block: _Block) -> bool:
        """An array that was only a step on the way to this batch has given its block up."""
        if block.is_held:
            return False
        was_dropped = block.view is not None and block.mapping.address in self._taken
        return block.free or (was_dropped and all(block.number != n for n, _ in self._loans))

    def _take(self, size: int) -> _Block | None:
        if size < SMALL:
            return None
        unused = filter(self._is_unused, self._blocks.values())
        fitting = [block for block in unused if size <= block.mapping.size <= 4 * size]
        block = min(fitting, key=lambda b: (b.mapping.size, -b.last_used), default=None)
        block = block or self._new_block(size)
        if block is not None:
            block.free = False
            block.view = None
            block.last_used = self._batch
            self._taken[block.mapping.address] = block
        return block

    @timed_as(NEW_MEMORY)
    def _new_block(self, size: int) -> _Block | None:
        if len(self._blocks) >= MAX_MAPPINGS:
            return None
        step = 1 << (size.bit_length() - 4)  # Batches of similar sizes then share blocks.
        size = -(-size // step) * step
        try:
            with new_block(size) as key:
                block = _Block(next(self._numbers), Mapping(key, size))
                self._announce(block.number, size, key)
        except OSError:
            return None
        self._blocks[block.number] = block
        return block


class Borrower:
    """The training process's side of shared memory."""

    def __init__(self) -> None:
        self._blocks: dict[int, Mapping | Unsupported] = {}
        self._returned: deque[int] = deque()

    def add(self, number: int, size: int, key: Key | None) -> None:
        """This closes a descriptor. None stands for one that was lost on its way."""
        self._blocks[number] = Unsupported("this process has too many open files")
        if key is not None:
            try:
                self._blocks[number] = Mapping(key, size)
            except OSError as error:
                self._blocks[number] = Unsupported(str(error))
            finally:
                if isinstance(key, int):
                    os.close(key)

    def borrow(self, loan: Buffer) -> NDArray[np.uint8]:
        if isinstance(loan, bytearray):
            return np.frombuffer(loan, np.uint8)
        mapping = self._blocks[loan[0]]
        if isinstance(mapping, Unsupported):
            raise DataLoaderError(f"cannot map shared memory: {mapping.reason}")
        array = np.asarray(_Lease(mapping, loan, self._returned))
        return array if len(mapped) <= MAX_MAPPINGS else array.copy()

    def decline(self, loans: Iterable[Buffer]) -> None:
        numbers = (loan[0] for loan in loans if isinstance(loan, tuple))
        self._returned.extend(n for n in numbers if isinstance(self._blocks[n], Mapping))

    def returned(self) -> list[int]:
        """Take the blocks that have been let go since the last call."""
        return [self._returned.popleft() for _ in range(len(self._returned))]

    def forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self._blocks[number]

    def close(self) -> None:
        self._blocks.clear()
