"""Calling a filesystem that has no asynchronous methods, on threads."""

import asyncio
import ftplib
import sys
import threading
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from dataloader.core.imports import require
from dataloader.storage.remote.filesystems import ONE_CONNECTION, make_filesystem
from dataloader.storage.urls import server_of, shown

_THREADS = 16
_FTP_BLOCK = 1 << 20
_CONNECTIONS = 4  # Servers limit the logins of one user, and each worker has this many.


class BlockingCalls:
    """The threads share one filesystem, unless it is one connection. Then each has its own."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._make = partial(make_filesystem, url, options)
        self._protocol = server_of(url)[0]
        self.shared = None if self._protocol in ONE_CONNECTION else self._make()
        self.size = _CONNECTIONS if self.shared is None else _THREADS
        self._threads = ThreadPoolExecutor(self.size, "fsspec-read")
        self._connected: dict[int, Any] = {}  # These go by their threads' ids.
        self._stale: set[int] = set()

    def call(self, method: str, url: str, arguments: dict[str, Any]) -> Awaitable[Any]:
        run = self._on_own_connection if self.shared is None else self._on_shared
        return asyncio.get_running_loop().run_in_executor(
            self._threads, run, method, url, arguments
        )

    def forget_listings(self) -> None:
        self._stale.update(list(self._connected))
        if self.shared is not None:
            self.shared.invalidate_cache()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for thread in list(self._connected):
            self._hang_up(thread)

    def _on_shared(self, method: str, url: str, arguments: dict[str, Any]) -> Any:
        usual = require("fsspec", "remote", "A URL").AbstractFileSystem.cat_file
        if method == "cat_file" and getattr(type(self.shared), method) is usual:
            arguments = {**arguments, "cache_type": "none"}  # Its file would read 5 MiB ahead.
        return getattr(self.shared, method)(url, **arguments)

    def _on_own_connection(self, method: str, url: str, arguments: dict[str, Any]) -> Any:
        thread = threading.get_ident()
        files = self._connected.get(thread)
        if files is None:
            files = self._connected[thread] = self._make()
        if thread in self._stale:
            self._stale.discard(thread)
            files.invalidate_cache()
        path = files._strip_protocol(shown(url))
        try:
            if self._protocol == "ftp" and method == "cat_file":
                return _read_over_ftp(files.ftp, path, **arguments)
            return getattr(files, method)(path, **arguments)
        except FileNotFoundError:
            raise
        except Exception:
            self._hang_up(thread)  # The connection may be lost, or in the middle of a reply.
            raise

    def _hang_up(self, thread: int) -> None:
        files = self._connected.pop(thread, None)
        for name in ("ftp", "client"):
            with suppress(Exception):
                getattr(files, name).close()


def _read_over_ftp(ftp: ftplib.FTP, path: str, start: int = 0, end: int = sys.maxsize) -> bytes:
    """fsspec ends a range with ABOR, and then waits for a reply that many servers never send."""
    ftp.voidcmd("TYPE I")
    try:
        connection = ftp.transfercmd(f"RETR {path}", start or None)
    except ftplib.error_perm as error:
        if str(error).startswith("550"):
            raise FileNotFoundError(path) from None
        raise
    blocks = []
    left = end - start
    with connection:
        while left and (block := connection.recv(min(left, _FTP_BLOCK))):
            blocks.append(block)
            left -= len(block)
    try:
        ftp.voidresp()
    except (ftplib.error_temp, ftplib.error_perm):
        if left:  # Otherwise the server only says that the rest was not taken.
            raise
    return b"".join(blocks)
