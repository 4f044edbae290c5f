"""Our reused shared memory, for batches that travel through another library's queue.

torch makes a new file in memory for each batch, whose fresh pages cost about as much as a fused
transform. Here the queue carries only a small parcel, with the descriptors of any new blocks. The
numbers of the blocks that the loop has let go return to the worker through a pipe. Windows has
neither of these means.
"""

import multiprocessing
import os
from array import array
from contextlib import suppress
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from dataloader.core.spec import Reducers
from dataloader.workers.transport.blocks import Key
from dataloader.workers.transport.codec import Encoder, load
from dataloader.workers.transport.shared import Borrower, Buffer, Lender

_NUMBER = "q"
_AT_ONCE = 512  # A pipe takes this many numbers whole or not at all.
_PATIENCE = 32


class Parcel(NamedTuple):
    data: bytes
    new_blocks: list[tuple[int, int, Any]]  # Each has its number, its size and its descriptor.
    loans: list[Buffer]
    forgotten: list[int]


class Sender:
    """The worker's side."""

    def __init__(self, returns: Connection, reducers: Reducers) -> None:
        self._returns = returns
        self._encoder = Encoder(reducers, origins={})
        self._new_blocks: list[tuple[int, int, Any]] = []
        self._forgotten: list[int] = []
        self._lender = Lender(self._announce, _PATIENCE)
        self.allocate = self._lender.allocate

    def begin_batch(self) -> None:
        numbers = array(_NUMBER)
        with suppress(BlockingIOError):
            while data := os.read(self._returns.fileno(), _AT_ONCE * numbers.itemsize):
                numbers.frombytes(data)
        self._lender.take_back(numbers)

    def pickle(self, batch: Any) -> bytes:
        return self._encoder.batch(batch, self._lender.lend)

    def parcel_of(self, data: bytes) -> Parcel:
        """Drop the batch before this call, or it passes for one that the user's code has kept."""
        loans, forgotten = self._lender.end_batch(sent=True)
        parcel = Parcel(data, self._new_blocks, loans, self._forgotten + forgotten)
        self._new_blocks = []
        self._forgotten = []
        return parcel

    def fail_batch(self) -> None:
        """The next parcel tells what the other side has to know."""
        _, forgotten = self._lender.end_batch(sent=False)
        self._forgotten += forgotten

    def _announce(self, number: int, size: int, key: Key) -> None:
        assert isinstance(key, int)
        self._new_blocks.append((number, size, reduction.DupFd(key)))


class Receiver:
    """The training process's side, for one worker. That is given `returns`."""

    def __init__(self) -> None:
        self.returns, self._writer = multiprocessing.Pipe(duplex=False)
        for end in (self.returns, self._writer):
            os.set_blocking(end.fileno(), False)
        self._borrower = Borrower()
        self._unsent: list[int] = []

    def open(self, parcel: Parcel) -> Any:
        for number, size, descriptor in parcel.new_blocks:
            self._borrower.add(number, size, descriptor.detach())
        buffers = list(map(self._borrower.borrow, parcel.loans))
        self._borrower.forget(parcel.forgotten)
        self._give_back()
        return load(parcel.data, buffers)

    def _give_back(self) -> None:
        self._unsent += self._borrower.returned()
        with suppress(BlockingIOError):
            while self._unsent:
                os.write(self._writer.fileno(), array(_NUMBER, self._unsent[:_AT_ONCE]))
                del self._unsent[:_AT_ONCE]
