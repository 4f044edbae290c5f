"""Loose files below a URL."""

import errno
import posixpath
from collections.abc import Sequence
from typing import Any, BinaryIO, ClassVar
from urllib.parse import quote, unquote

from dataloader.core.stored import Keys, Stored
from dataloader.storage.members import MemberSource
from dataloader.storage.remote.storage import RemoteStorage, named
from dataloader.storage.secrets import secret_address
from dataloader.storage.spans import WHOLE, Member, StoredFile
from dataloader.storage.urls import is_http, is_url, shown, split_query, with_slashes


class UrlSource(MemberSource, Stored):
    """Paths start with the root as it is shown. Only this object knows its login and query."""

    _stored_as: ClassVar[Keys] = {
        "storage": "storage",
        "_root": "root",
        "_start": "start",
        "_origin": "origin",
        "_answers": "answers",
    }

    storage: RemoteStorage

    def __init__(self, storage: RemoteStorage, root: str) -> None:
        self.storage = storage
        self._root = secret_address(root)
        self._start = f"{shown(root).rstrip('/')}/"
        self._origin = storage.origin(root)
        storage.has_loose_objects = True
        storage.begin([root])
        self._answers: dict[str, bool] = {}  # Reading an index asks about the same paths often.

    def locate(self, paths: Sequence[str]) -> Sequence[Member | None]:
        return list(map(self._member, paths))

    def open(self, path: str) -> BinaryIO:
        try:
            return super().open(path)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file", path) from None

    def fingerprints(self, paths: Sequence[str]) -> Sequence[bytes | None]:
        return [None] * len(paths)

    def is_file(self, path: str) -> bool:
        return self.are_files([path])[0]

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        new = {
            path: url for path in paths if path not in self._answers and (url := self._url(path))
        }
        for path, about in zip(new, self.storage.ask("info", list(new.values())), strict=True):
            # Without the right to list a bucket, a missing key is reported as forbidden.
            is_missing = isinstance(about, FileNotFoundError | PermissionError)
            self._answers[path] = not is_missing and named(about, path)["type"] != "directory"
        return [self._answers.get(path, False) for path in paths]

    def list_files(self, folder: str) -> list[str]:
        url = self._url(posixpath.join(folder, ""))
        listed = self.storage.ask("ls", [url], detail=True)[0] if url else []
        if isinstance(listed, OSError):
            return []
        names = [posixpath.basename(e["name"]) for e in listed if e["type"] != "directory"]
        return list(map(unquote, names)) if is_http(self._root.value) else names

    def _member(self, path: str) -> Member | None:
        url = self._url(path)
        if url is None:
            return None
        # A cache goes by the name as it is shown, which may end at a question mark in a key.
        version = f"{self._origin} {path}" if "?" in path else self._origin
        return Member((StoredFile(url, WHOLE, version), 0, WHOLE), 0, _as_it_is)

    def _url(self, path: str) -> str | None:
        path = with_slashes(path)
        if not path.startswith(self._start) or is_url(path.removeprefix(self._start)):
            return None
        (root, query) = split_query(self._root.value)
        rest = path.removeprefix(self._start)
        rest = quote(rest, errors="surrogateescape") if is_http(root) else rest
        url = f"{root.rstrip('/')}/{rest}"
        if "./" in rest:  # An object store would take the dots for a part of the name.
            protocol, _, place = url.partition("://")
            server, _, key = place.partition("/")
            url = f"{protocol}://{server}{posixpath.normpath(f'/{key}')}"
        return url + query


def _as_it_is(data: Any) -> Any:
    return data
