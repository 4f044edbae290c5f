"""What a process has open. Storages with equal options share it, and the last one closes it."""

import asyncio
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from dataloader.core.errors import escaped
from dataloader.core.imports import require
from dataloader.storage.remote.client import Client
from dataloader.storage.remote.downloads import Download
from dataloader.storage.remote.filesystems import event_loop
from dataloader.storage.secrets import without_secrets
from dataloader.storage.spans import Span
from dataloader.storage.urls import server_of, shown

_shared: "weakref.WeakValueDictionary[tuple[int, str], Connections]" = weakref.WeakValueDictionary()
# This is no attribute of a storage, where pickles and walks over a dataset would meet it.
_held: "weakref.WeakKeyDictionary[Any, Connections]" = weakref.WeakKeyDictionary()
# A forked child never drops these: if it closed its parent's sessions, it would break them.
_open_clients: set[Client] = set()


class Connections:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.pid = os.getpid()
        self._options = options
        self.downloads: weakref.WeakValueDictionary[Span, Download] = weakref.WeakValueDictionary()
        self._clients: dict[tuple[str, str], Client] = {}
        self._lock = threading.Lock()

    def client_for(self, url: str) -> Client:
        server = server_of(url)
        client = self._clients.get(server)
        if client is not None:
            return client
        with self._lock:
            try:
                if server not in self._clients:
                    client = Client(url, self._options)
                    _open_clients.add(client)
                    weakref.finalize(self, _close, client, event_loop(), self.pid).atexit = False
                    self._clients[server] = client
                return self._clients[server]
            except ImportError:
                raise
            except Exception as error:
                problem = without_secrets(f"{type(error).__name__}: {error}", url, self._options)
        # The original may hold secrets.
        raise OSError(escaped(f"cannot open {shown(url)}: {problem}"))

    def forget_listings(self) -> None:
        for client in list(self._clients.values()):
            client.forget_listings()


def connections_of(storage: Any, options: Mapping[str, Any]) -> Connections:
    held = _held.get(storage)
    if held is None or held.pid != os.getpid():
        token = require("fsspec.utils", "remote", "A URL").tokenize(options)
        held = _held[storage] = _shared.setdefault((os.getpid(), token), Connections(options))
    return held


def _close(client: Client, loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if os.getpid() == owner:
        closing = asyncio.run_coroutine_threadsafe(client.close(), loop)
        closing.add_done_callback(lambda _: _open_clients.discard(client))
