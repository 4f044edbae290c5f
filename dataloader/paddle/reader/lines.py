"""Small samples from reader processes, without a task for each.

A reader writes each sample to a socket of its own at once, so none waits for the next. The caller
takes all that have gathered there in one read. The engine still starts and ends the processes, and
carries their errors and their large samples, for which the socket has only a mark.
"""

import pickle
import selectors
import socket
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from dataloader.core.cancellation import Cancelled
from dataloader.core.errors import DataLoaderError
from dataloader.core.waiting import Selector
from dataloader.core.worker_info import this_worker
from dataloader.engine.iterator import ClosingIterator, LoaderIterator
from dataloader.paddle.reader.serial import Reader
from dataloader.workers.transport import channel, codec
from dataloader.workers.transport.buffers import SMALL

# Any other message is a pickled sample.
_ASK_ENGINE = b"?"
_END = b"."
_UNTRIED = 64  # After a large sample, this many are taken to be large too.
_LOOK_SECONDS = 0.1  # While the sockets are silent, the engine is asked this often for failures.


class _Writers:
    """The dataset: worker `i` runs reader `i`, and yields only what its socket cannot carry."""

    def __init__(self, readers: Sequence[Reader], ends: list[socket.socket], ahead: int) -> None:
        # The readers come first: a way of pickling must fail before it has passed on any socket.
        self._readers = readers
        self._ends = ends
        self._ahead = ahead

    def __iter__(self) -> Iterator[Any]:
        assert this_worker.info is not None
        own = self._ends[this_worker.info.id]
        for end in self._ends:  # The caller learns of a death when the last copy closes.
            channel.adopt(end) if end is own else channel.close(end)
        return self._write(self._readers[this_worker.info.id], channel.Channel(own))

    def _write(self, reader: Reader, line: channel.Channel) -> Iterator[Any]:
        room = self._ahead
        untried = 0
        try:
            for sample in reader():
                data = None if untried else _pickled(sample)
                untried = max(untried - 1, 0) if untried or data else _UNTRIED
                room = _send(line, data or _ASK_ENGINE, room)
                if data is None:
                    yield sample
            _send(line, _END, room=1)
        finally:
            line.close()


def _pickled(sample: Any) -> bytes | None:
    try:
        data = pickle.dumps(sample, 4)  # With 5, a read-only array would stay read-only.
    except Exception:  # The engine can pickle more, and says why if it cannot.
        return None
    return data if len(data) < SMALL else None


def _send(line: channel.Channel, message: bytes, room: int) -> int:
    try:
        while not room:
            room = sum(line.receive())
        line.send_bytes(message)
    except (EOFError, ConnectionError):
        raise Cancelled from None
    return room - 1


class MergedReaders(ClosingIterator):
    """The samples of several readers, `in_turn` or as they come. Each may be this far `ahead`."""

    def __init__(
        self,
        readers: Sequence[Reader],
        ahead: int,
        in_turn: bool,
        start: Callable[[Any], LoaderIterator],
    ) -> None:
        self._closed = False
        self._in_turn = in_turn
        self._lines: deque[_Line] = deque()
        self._ends: list[socket.socket] = []
        self._release = weakref.finalize(self, _close_all, self._ends)
        try:
            for _ in readers:
                self._ends += channel.socket_pair()
            with channel.handing_over(*self._ends[1::2]):
                self._engine = start(_Writers(readers, self._ends[1::2], ahead))
        except BaseException:
            self._release()
            raise
        self._lines += (_Line(id, end, ahead) for id, end in enumerate(self._ends[::2]))
        self._reading = False

    def __next__(self) -> Any:
        self._reading = True
        try:
            return self._take()
        finally:
            self._reading = False
            if self._closed:
                self.close()

    def close(self) -> None:
        """Any thread may call this. A read that is under way wakes, and closes the sockets."""
        self._closed = True
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._engine.close()
        if not self._reading:
            self._release()

    def _take(self) -> Any:
        while self._lines and not self._closed:
            line = self._lines[0]
            if not line.arrived:
                self._read([line]) if self._in_turn else self._read_any()
                continue
            message = line.take()
            if message == _END:
                self._lines.popleft()
                continue
            self._lines.rotate(-1)
            return self._engine._next_of(line.id) if message == _ASK_ENGINE else line.load(message)
        if not self._closed:
            deque(self._engine, maxlen=0)  # The processes now end by themselves.
        raise StopIteration

    def _read_any(self) -> None:
        """Put a line with a sample first. Each gets one read, so a fast reader starves no other."""
        if not any(line.arrived for line in self._lines):
            self._read(self._lines)
        self._lines.rotate(-next((at for at, line in enumerate(self._lines) if line.arrived), 0))

    def _read(self, lines: Sequence["_Line"]) -> None:
        """Read what comes soon, or raise a reader's error.

        A socket need not close when its reader fails: the reader may never have begun, or a child
        of its own may hold the socket. What it did send is there before the engine has its error.
        """
        failed = self._engine._failed_worker([line.id for line in lines])
        with Selector() as selector:
            for line in lines:
                selector.register(line.socket, selectors.EVENT_READ, line)
            ready = [key.data for key, _ in selector.select(_LOOK_SECONDS if failed is None else 0)]
        while failed is not None and all(line.id != failed for line in ready):
            self._engine._next_of(failed)
        for line in ready:
            line.read()


class _Line:
    """The caller's end of one reader's socket."""

    def __init__(self, id: int, end: socket.socket, ahead: int) -> None:
        self.id = id
        self.socket = end
        self.arrived: deque[bytes] = deque()
        self._channel = channel.Channel(end)
        self._taken = 0
        self._at_once = max(ahead // 4, 1)

    def read(self) -> None:
        try:
            self.arrived += self._channel.receive(bytes)
        except EOFError:  # The reader has raised or died, and the engine knows which.
            self.arrived.append(_ASK_ENGINE)

    def take(self) -> bytes:
        self._taken += 1
        if self._taken == self._at_once:  # The reader is told that there is room again.
            self._taken = 0
            with suppress(OSError):
                self._channel.send(self._at_once)
        return self.arrived.popleft()

    def load(self, data: bytes) -> Any:
        try:
            # The careful way is only needed for classes, and takes several times as long.
            return codec.load(data) if pickle.STACK_GLOBAL in data else pickle.loads(data)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise DataLoaderError(
                f"cannot receive a sample from reader {self.id}: {problem}"
            ) from error


def _close_all(ends: list[socket.socket]) -> None:
    for end in ends:
        channel.close(end)
