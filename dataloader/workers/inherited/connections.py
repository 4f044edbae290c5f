"""Keeping two worker processes from sharing a TCP connection. Linux only.

On a shared connection, one worker reads the reply to another's request. So a worker puts a socket
that was never connected behind each inherited descriptor. Most clients then connect anew. The rest
get an error, where a closed connection would have passed for the end of their data. Nothing is shut
down, because the parent still uses the connection.
"""

import errno
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress

from dataloader.core.errors import DataLoaderError
from dataloader.workers.inherited.descriptors import open_descriptors

_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_STANDARD_STREAMS = 3
_NAMED = 3

# A loader's only worker may keep the connections, as under torch, while no other worker has them.
_heirs: dict[int, object] = {}


def claim(worker: object) -> bool:
    """Say whether a new worker may keep this process's connections. It must `release` them."""
    return _heirs.setdefault(os.getpid(), worker) is worker


def release(worker: object) -> None:
    if _heirs.get(os.getpid()) is worker:
        del _heirs[os.getpid()]


def cut_inherited(was_forked: bool) -> list[str]:
    """Let go of the connections that another process has too, and return their far ends."""
    peers = []
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # Otherwise a look at a socket would make it non-blocking.
    try:
        for descriptor in _shared_sockets(was_forked):
            with suppress(OSError):  # It is not connected.
                peers += _cut(descriptor)
    finally:
        socket.setdefaulttimeout(timeout)
    return peers


def may_have_caused(error: BaseException) -> bool:
    """A client has errors of its own, but no other of Python's comes from a lost connection."""
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno in (errno.EPIPE, errno.ENOTCONN)
    return type(error).__module__ != "builtins" and not isinstance(error, DataLoaderError)


def explain(peers: list[str]) -> str:
    named = ", ".join(list(dict.fromkeys(peers))[:_NAMED])
    return (
        f"Workers cannot share a connection, so this one has not inherited that to {named}. If "
        "the dataset needs it, connect in each worker: on first use, or in worker_init_fn."
    )


def _shared_sockets(was_forked: bool) -> Iterator[int]:
    sockets = [each for each in open_descriptors() if stat.S_ISSOCK(each.about.st_mode)]
    standard = {each.identity for each in sockets if each.number < _STANDARD_STREAMS}
    for each in sockets:
        if each.identity not in standard and (was_forked or _parent_has(each.number, each.about)):
            yield each.number


def _parent_has(descriptor: int, about: os.stat_result) -> bool:
    """A fork server passes on what it opened while it imported the script."""
    with suppress(OSError):
        return os.path.samestat(about, os.stat(f"/proc/{os.getppid()}/fd/{descriptor}"))
    return False


def _cut(descriptor: int) -> list[str]:
    inherited = socket.socket(fileno=descriptor)
    try:
        if inherited.family not in _FAMILIES or inherited.type != socket.SOCK_STREAM:
            return []
        host, port, *_ = inherited.getpeername()
        with socket.socket(inherited.family) as unconnected:
            os.dup2(unconnected.fileno(), descriptor, inherited.get_inheritable())
        return [f"{host}:{port}"]
    finally:
        inherited.detach()
