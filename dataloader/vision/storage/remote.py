"""Ranges of files behind URLs, through fsspec."""

import hashlib
import io
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

from dataloader._imports import require
from dataloader.core.dataset import READ_AHEAD_BYTES
from dataloader.sampling.context import current
from dataloader.vision.cache.files import FileCache
from dataloader.vision.storage import Content, Span, StoredFile, checked
from dataloader.vision.storage.client import PIECE_BYTES, Client
from dataloader.vision.storage.downloads import Download, Requests, weight
from dataloader.vision.storage.filesystems import NO_RANGES
from dataloader.vision.storage.urls import (
    is_glob,
    origin,
    server_of,
    shown,
    split_query,
    without_secrets,
)

# Filesystems tell a file's version under these names. The first that is there is used.
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime", "created")
_GIVEN_UP = (ConnectionError, TimeoutError)
_BLOCK_BYTES, _BLOCKS_AHEAD = 2 << 20, 3


class _Process:
    """What one process has open with one set of options."""

    def __init__(self) -> None:
        self.clients: dict[tuple[str, str], Client] = {}
        self.downloads: WeakValueDictionary[Span, Download] = WeakValueDictionary()
        self.lock = threading.Lock()


# Entries are never dropped: a forked child that closed its parent's sessions would break them.
_processes: dict[tuple[int, str], _Process] = {}


class RemoteStorage:
    is_remote = True

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        self._options = dict(options or {})
        self._token: str = require("fsspec.utils", "remote", "A URL").tokenize(self._options)
        self.cache: FileCache | None = None

    def find(self, patterns: Sequence[str], globs: bool = True) -> list[StoredFile]:
        listed = [pattern for pattern in patterns if globs and is_glob(pattern)]
        matches = {pattern: self._glob(pattern) for pattern in listed}
        known = {url: about for found in matches.values() for url, about in found.items()}
        urls = [url for pattern in patterns for url in sorted(matches.get(pattern, [pattern]))]
        unknown = [url for url in urls if not _version(known.get(url, {}))]
        known |= zip(unknown, self.ask("info", unknown), strict=True)
        return [self._describe(url, known[url]) for url in urls]

    def open(self, file: StoredFile, sequential: bool = False) -> BinaryIO:
        return _RemoteFile(self, file, sequential)  # type: ignore[return-value]

    def read(self, spans: Sequence[Span]) -> Sequence[Content | OSError]:
        downloads = self._downloads_for(spans, retry=False)
        found = [downloads[span].get(span) for span in spans]
        if current.context is not None:
            # The batch's other reads must not each wait as long again.
            current.context.has_given_up |= any(isinstance(each, _GIVEN_UP) for each in found)
        return found

    def start_reads(self, spans: Sequence[Span], retry: bool = True) -> Sequence[Download]:
        first, size = [], 0
        for span in spans:
            if (size := size + weight(span)) > READ_AHEAD_BYTES:
                break
            first.append(span)
        return list(set(self._downloads_for(first, retry).values()))

    def forget(self, spans: Sequence[Span]) -> None:
        if self.cache is not None:
            self.cache.forget(spans)

    def origin(self, url: str) -> str:
        return origin(url, self._options)

    def read_whole(self, url: str) -> bytes:
        """A large file comes in pieces if it can, so that a slow link does not pass for silence."""
        size = named(self.ask("info", [url])[0], url).get("size") or 0
        if size > PIECE_BYTES:
            found = self.download(span := (StoredFile(url), 0, size)).get(span)
            if not (isinstance(found, OSError) and NO_RANGES in str(found)):
                return bytes(named(found, url))
        return bytes(named(self.ask("cat_file", [url])[0], url))

    def ask(self, method: str, urls: Sequence[str], **arguments: Any) -> list[Any]:
        """Call a method of the filesystem for each URL at once. An error is returned."""
        pairs = zip(map(self._client_for, urls), urls, strict=True)
        calls = [(client, partial(client.ask, method, url, **arguments)) for client, url in pairs]
        return Requests(calls).results()

    def download(self, span: Span) -> Download:
        """Begin to fetch what no cache should keep."""
        return Download([span], self._client_for, {}, None)

    def _downloads_for(self, spans: Sequence[Span], retry: bool) -> dict[Span, Download]:
        under_way = self._process().downloads
        found: dict[Span, Any] = {span: under_way.get(span) for span in spans}
        hurried = current.context is not None and current.context.has_given_up

        def is_of_use(span: Span, download: Download) -> bool:
            # Another thread may have begun to try again, with all its patience.
            return download.is_whole if hurried else not (retry and download.has_failed(span))

        if new := [span for span, has in found.items() if not (has and is_of_use(span, has))]:
            cached, keep = (self.cache.find(new), self.cache.add) if self.cache else ({}, None)
            started = dict.fromkeys(new, Download(new, self._client_for, cached, keep, hurried))
            found.update(started)
            under_way.update({} if hurried else started)
        return found

    def _process(self) -> _Process:
        key = os.getpid(), self._token
        return _processes.get(key) or _processes.setdefault(key, _Process())

    def _client_for(self, url: str) -> Client:
        process, server = self._process(), server_of(url)
        if (client := process.clients.get(server)) is not None:
            return client
        with process.lock:
            try:
                if server not in process.clients:
                    process.clients[server] = Client(url, self._options)
                return process.clients[server]
            except ImportError:
                raise
            except Exception as error:
                problem = without_secrets(f"{type(error).__name__}: {error}", url, self._options)
        raise OSError(f"cannot open {shown(url)}: {problem}")  # The original may hold secrets.

    def _glob(self, pattern: str) -> dict[str, Any]:
        start, query = split_query(pattern)
        found = named(self.ask("glob", [start], detail=True)[0], pattern)
        files = {name: about for name, about in found.items() if about.get("type") != "directory"}
        if not files:
            raise FileNotFoundError(f"no file matches {shown(pattern)}")
        url_of = self._client_for(pattern).url_of
        return {url_of(name, pattern) + query: about for name, about in files.items()}

    def _describe(self, url: str, found: Any) -> StoredFile:
        about = named(found, url)
        if about.get("type") == "directory":
            raise IsADirectoryError(f"{shown(url)} is a folder: name its files, as in {'*.tar'!r}")
        if about.get("size") is None:
            raise OSError(f"cannot read {shown(url)}: the server does not tell its size")
        file = StoredFile(url, int(about["size"]))
        if not (version := _version(about)):  # Then only the content can show a change.
            span = file, 0, min(file.size, 1 << 16)
            version = hashlib.sha256(named(self.download(span).get(span), url)).hexdigest()
        return file._replace(version=f"{version} {self.origin(url)}")


def named(found: Any, url: str) -> Any:
    """Return a request's result, or raise its error with the address in it."""
    if isinstance(found, OSError):
        raise type(found)(f"cannot read {shown(url)}: {found}")
    return found


def _version(about: Mapping[str, Any]) -> str:
    return next((str(about[key]) for key in _VERSION_KEYS if about.get(key)), "")


class _RemoteFile(io.RawIOBase):
    """A file to scan. Unlike fsspec's own, it has our retries, and can be cancelled."""

    def __init__(self, storage: RemoteStorage, file: StoredFile, sequential: bool) -> None:
        self._storage, self._file, self._sequential = storage, file, sequential
        self._at = 0
        self._blocks: dict[Span, Download] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._file.size)[whence]) < 0:
            raise OSError("cannot seek before the start of the file")
        self._at = at
        return at

    def read(self, size: int | None = -1) -> bytes:
        end = self._file.size if size is None or size < 0 else min(self._at + size, self._file.size)
        parts = []
        while self._at < end:
            span = self._block() if self._sequential else (self._file, self._at, end - self._at)
            data = checked((self._blocks.get(span) or self._storage.download(span)).get(span))
            parts.append(data[self._at - span[1] : end - span[1]])
            self._at += len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        self._blocks = {}
        super().close()

    def _block(self) -> Span:
        """Return the block that holds the position, with those after it on their way."""
        first, size = self._at - self._at % _BLOCK_BYTES, self._file.size
        if not self._blocks or next(iter(self._blocks))[1] != first:
            starts = range(first, size, _BLOCK_BYTES)[: _BLOCKS_AHEAD + 1]
            spans = [(self._file, start, min(_BLOCK_BYTES, size - start)) for start in starts]
            self._blocks = {s: self._blocks.get(s) or self._storage.download(s) for s in spans}
        return next(iter(self._blocks))
