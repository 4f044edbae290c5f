"""Messages and descriptors between two processes, over a socket."""

import functools
import os
import pickle
import socket
import struct
import sys
import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dataloader.core.system import uses_linux

_LENGTH = struct.Struct("Q")
_QUIET = getattr(socket, "MSG_NOSIGNAL", 0)
_AT_ONCE = 1 << 20  # macOS refuses to send 2 GiB in one call.
_BUFFER = 1 << 18  # Linux has about this much room in a socket, and macOS 8 KiB.

# A process learns of its partner's death when their socket closes. So no forked child may keep
# a socket that is not meant for it.
_ends: set[socket.socket] = set()
_opening = threading.RLock()


class _ForChild(threading.local):
    ends: tuple[socket.socket, ...] = ()


_for_child = _ForChild()


def socket_pair() -> tuple[socket.socket, socket.socket]:
    _watch_forks()
    with _opening:
        pair = socket.socketpair()
        _ends.update(pair)
    for end in pair:
        end.setblocking(True)  # This overrides socket.setdefaulttimeout.
        if sys.platform == "win32":  # There it is TCP, which would hold small messages back.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        elif not uses_linux():
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
    return pair


def adopt(end: socket.socket) -> None:
    """Take charge of a socket that was inherited from the parent."""
    _watch_forks()
    _ends.add(end)
    end.set_inheritable(False)
    end.setblocking(True)


def close(end: socket.socket) -> None:
    end.close()
    _ends.discard(end)


@contextmanager
def handing_over(*ends: socket.socket) -> Iterator[None]:
    """The processes that this thread starts inside keep `ends`, and this process closes them."""
    outer = _for_child.ends
    _for_child.ends = (*_for_child.ends, *ends)
    try:
        yield
    finally:
        _for_child.ends = outer
        for end in ends:
            close(end)


@functools.cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_after_fork
        )


def _after_fork() -> None:
    _opening._at_fork_reinit()  # type: ignore[attr-defined]
    for end in _ends - set(_for_child.ends):
        close(end)
    _for_child.ends = ()


class Channel:
    """One end of a connection. On a non-blocking socket no call ever waits."""

    def __init__(self, end: socket.socket, takes_descriptors: bool = False) -> None:
        self.socket = end
        # None stands for one that was lost, because this process has too many open files.
        self.descriptors: deque[int | None] = deque()
        self._takes_descriptors = takes_descriptors
        self._unsent: deque[memoryview] = deque()
        self._unread = bytearray()
        self._chunk = memoryview(bytearray(1 << 16))

    @property
    def backlog(self) -> bool:
        return bool(self._unsent)

    def send(self, message: Any) -> None:
        self._unsent.append(_frame(message))
        self.flush()

    def send_bytes(self, data: bytes) -> None:
        """Send on a blocking socket, for `receive(bytes)`."""
        self.socket.sendall(_LENGTH.pack(len(data)) + data, _QUIET)

    def send_descriptor(self, message: Any, descriptor: int) -> None:
        """Send on a blocking socket. If this raises, nothing was sent."""
        frame = _frame(message)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [descriptor]))]
        self.socket.sendall(frame[self.socket.sendmsg([frame], rights, _QUIET) :], _QUIET)

    def flush(self) -> None:
        while self._unsent:
            try:
                sent = self.socket.send(self._unsent[0][:_AT_ONCE], _QUIET)
            except BlockingIOError:
                return
            rest = self._unsent.popleft()[sent:]
            if rest:
                self._unsent.appendleft(rest)

    def receive(self, load: Callable[[Any], Any] = pickle.loads) -> list[Any]:
        """Read once, and return the messages that are now whole, or raise EOFError at the end."""
        try:
            size = self._read()
        except BlockingIOError:
            return []
        except OSError:
            size = 0
        if not size:
            raise EOFError
        unread = self._unread
        messages = []
        unread += self._chunk[:size]
        while len(unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
            if len(unread) < end:
                break
            messages.append(load(memoryview(unread)[_LENGTH.size : end]))
            del unread[:end]
        return messages

    def close(self) -> None:
        close(self.socket)
        self._unsent.clear()
        while self.descriptors:
            descriptor = self.descriptors.pop()
            if descriptor is not None:
                os.close(descriptor)

    def _read(self) -> int:
        if not self._takes_descriptors:
            return self.socket.recv_into(self._chunk)
        size, rights, flags, _ = self.socket.recvmsg_into(
            [self._chunk], socket.CMSG_LEN(4), _CLOSE_ON_EXEC
        )
        if flags & _TRUNCATED or rights:  # A read never passes a second descriptor.
            found = [fd for *_, data in rights for fd in array("i", data)]
            if found and not _CLOSE_ON_EXEC:  # macOS lacks the flag.
                os.set_inheritable(found[0], False)
            self.descriptors.append(found[0] if found else None)
        return size


_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_TRUNCATED = int(getattr(socket, "MSG_CTRUNC", 0))


def _frame(message: Any) -> memoryview:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return memoryview(_LENGTH.pack(len(data)) + data)
