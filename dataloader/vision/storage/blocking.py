"""Calling a filesystem that has no asynchronous methods, on threads."""

import asyncio
import threading
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from dataloader._imports import require
from dataloader.vision.storage import MAX_MEMBER_BYTES
from dataloader.vision.storage.filesystems import ONE_CONNECTION, make_filesystem
from dataloader.vision.storage.urls import server_of, shown

_THREADS = 16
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
        if (files := self._connected.get(thread)) is None:
            files = self._connected[thread] = self._make()
        if thread in self._stale:
            self._stale.discard(thread)
            files.invalidate_cache()
        if self._protocol == "ftp" and arguments.get("end") == MAX_MEMBER_BYTES + 1:
            arguments = {}  # A range would end at the size that an older listing has told.
        try:
            return getattr(files, method)(files._strip_protocol(shown(url)), **arguments)
        except FileNotFoundError as error:
            # fsspec reports any reply of an FTP server as a missing file, also one that passes.
            if (cause := error.__cause__) is not None and type(cause).__name__ == "error_temp":
                self._hang_up(thread)
                raise cause from None
            raise
        except Exception:
            self._hang_up(thread)  # The connection may be lost, or in the middle of a reply.
            raise

    def _hang_up(self, thread: int) -> None:
        files = self._connected.pop(thread, None)
        for name in ("ftp", "client"):
            with suppress(Exception):
                getattr(files, name).close()
