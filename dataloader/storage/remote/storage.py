"""Ranges of files behind URLs, through fsspec."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO, ClassVar

from dataloader.core.abilities import READ_AHEAD_BYTES
from dataloader.core.credentials import Secret
from dataloader.core.errors import escaped
from dataloader.core.imports import require
from dataloader.core.stored import Keys, Stored
from dataloader.storage.cache.downloads import FileCache
from dataloader.storage.remote.client import PIECE_BYTES, Client
from dataloader.storage.remote.connections import Connections, connections_of
from dataloader.storage.remote.downloads import Download, Requests, weight
from dataloader.storage.remote.file import RemoteFile
from dataloader.storage.remote.filesystems import NO_RANGES
from dataloader.storage.remote.giving_up import give_up, has_given_up
from dataloader.storage.remote.versions import version_in
from dataloader.storage.secrets import LOST, harmless
from dataloader.storage.spans import Content, Span, StoredFile
from dataloader.storage.urls import (
    is_glob,
    origin,
    readings_of,
    selecting_fields,
    shown,
    split_query,
)

_GIVEN_UP = (ConnectionError, TimeoutError)


class RemoteStorage(Stored):
    _stored_as: ClassVar[Keys] = {
        "cache": "cache",
        "has_loose_objects": "has loose objects",
        "_options": "options",
        "_has_secrets": "has secrets",
        "_needs_query": "needs query",
    }

    is_remote = True
    has_loose_objects = False

    _needs_query = False  # If so, a URL without its query might give another file.

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        require("fsspec", "remote", "A URL")
        given = dict(options or {})
        kept = harmless(given)
        self._options = Secret(given, instead=kept)
        self._has_secrets = kept != given
        self.cache: FileCache | None = None

    def find(self, patterns: Sequence[str], globs: bool = True) -> list[StoredFile]:
        self.begin(patterns)
        listed = [pattern for pattern in patterns if globs and is_glob(pattern)]
        matches = {pattern: self._glob(pattern) for pattern in listed}
        known = {url: about for found in matches.values() for url, about in found.items()}
        urls = [url for pattern in patterns for url in sorted(matches.get(pattern, [pattern]))]
        unknown = [url for url in urls if not version_in(known.get(url, {}))]
        known |= zip(unknown, self.ask("info", unknown), strict=True)
        return [self._describe(url, known[url]) for url in urls]

    def begin(self, addresses: Sequence[str]) -> None:
        """A new dataset is to read these. It must see the files as they are now."""
        self._has_secrets |= any(shown(address) != address for address in addresses)
        self._needs_query |= any(map(selecting_fields, addresses))
        self._connections().forget_listings()

    def open(self, file: StoredFile, sequential: bool = False) -> BinaryIO:
        return RemoteFile(self.download, file, sequential)  # type: ignore[return-value]

    def read(self, spans: Sequence[Span]) -> Sequence[Content | OSError]:
        try:
            downloads = self._downloads_for(spans, retry=False)
        except OSError as error:
            return [error.with_traceback(None)] * len(spans)
        found = [downloads[span].get(span) for span in spans]
        if any(isinstance(each, _GIVEN_UP) for each in found):
            give_up()
        return list(map(self._explained, found))

    def start_reads(self, spans: Sequence[Span], retry: bool = True) -> Sequence[Download]:
        first = []
        size = 0
        for span in spans:
            size = size + weight(span)
            if size > READ_AHEAD_BYTES:
                break
            first.append(span)
        return list(set(self._downloads_for(first, retry).values()))

    def forget(self, spans: Sequence[Span]) -> None:
        if self.cache is not None:
            self.cache.forget(spans)

    def origin(self, url: str) -> str:
        return origin(url, self._options.value)

    def read_whole(self, url: str) -> bytes:
        """A large file comes in pieces if it can, so that a slow link does not pass for silence."""
        self.begin([url])
        size = named(self.ask("info", [url])[0], url).get("size") or 0
        if size > PIECE_BYTES:
            span = (StoredFile(url), 0, size)
            found = self.download(span).get(span)
            if not (isinstance(found, OSError) and NO_RANGES in str(found)):
                return bytes(named(found, url))
        return bytes(named(self.ask("cat_file", [url])[0], url))

    def ask(self, method: str, urls: Sequence[str], **arguments: Any) -> list[Any]:
        """Call a method of the filesystem for each URL at once. An error is returned."""
        pairs = zip(map(self._client_for, urls), urls, strict=True)
        calls = [(client, partial(client.ask, method, url, **arguments)) for client, url in pairs]
        return list(map(self._explained, Requests(calls).results()))

    def download(self, span: Span) -> Download:
        """Begin to fetch what no cache should keep."""
        return Download([span], self._client_for, None)

    def _explained(self, found: Any) -> Any:
        """A server that wants credentials may as well say that a file is missing."""
        if isinstance(found, OSError) and self._options.is_lost and self._has_secrets:
            return type(found)(f"{found}. {LOST}, or put the credentials in the environment")
        return found

    def _downloads_for(self, spans: Sequence[Span], retry: bool) -> dict[Span, Download]:
        under_way = self._connections().downloads
        found: dict[Span, Any] = {span: under_way.get(span) for span in spans}
        hurried = has_given_up()

        def is_of_use(span: Span, download: Download) -> bool:
            # Another thread may have begun to try again, with all its patience.
            return download.is_whole if hurried else not (retry and download.has_failed(span))

        new = [span for span, has in found.items() if not (has and is_of_use(span, has))]
        if new:
            started = dict.fromkeys(new, Download(new, self._client_for, self.cache, hurried))
            found.update(started)
            under_way.update({} if hurried else started)
        return found

    def _connections(self) -> Connections:
        return connections_of(self, self._options.value)

    def _client_for(self, url: str) -> Client:
        if self._options.is_lost and self._needs_query:
            raise PermissionError(escaped(f"the query of {shown(url)} is missing. {LOST}"))
        try:
            return self._connections().client_for(url)
        except OSError as error:
            raise self._explained(error) from None

    def _glob(self, pattern: str) -> dict[str, Any]:
        start, query = split_query(pattern)
        if not is_glob(start.replace("[", "")):  # The brackets may be a part of the name.
            about = self.ask("info", [pattern])[0]
            if not isinstance(about, OSError):
                return {pattern: about}
        url_of = self._client_for(pattern).url_of
        for reading in readings_of(start):
            found = self.ask("glob", [reading], detail=True)[0]
            listed = {} if isinstance(found, FileNotFoundError) else named(found, pattern)
            files = {name: each for name, each in listed.items() if each.get("type") != "directory"}
            if files:
                return {url_of(name, pattern) + query: about for name, about in files.items()}
        raise FileNotFoundError(escaped(f"no file matches {shown(pattern)}"))

    def _describe(self, url: str, found: Any) -> StoredFile:
        about = named(found, url)
        name = escaped(shown(url))
        if about.get("type") == "directory":
            raise IsADirectoryError(f"{name} is a folder: name its files, as in {'*.tar'!r}")
        if about.get("size") is None:
            raise OSError(f"cannot read {name}: the server does not tell its size")
        file = StoredFile(url, int(about["size"]))
        version = version_in(about)
        if not version:  # Then only the content can show a change.
            span = file, 0, min(file.size, 1 << 16)
            version = hashlib.sha256(named(self.download(span).get(span), url)).hexdigest()
        return file._replace(version=f"{version} {self.origin(url)}")


def named(found: Any, url: str) -> Any:
    """Return a request's result, or raise its error with the address in it."""
    if isinstance(found, OSError):
        raise type(found)(escaped(f"cannot read {shown(url)}: {found}"))
    return found
