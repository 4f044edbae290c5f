"""Requests to one server. All of this runs on fsspec's event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from dataloader.storage.remote import faults
from dataloader.storage.remote.blocking import BlockingCalls
from dataloader.storage.remote.faults import ServerRefusal
from dataloader.storage.remote.filesystems import CONNECTIONS, NO_RANGES, is_async, make_filesystem
from dataloader.storage.remote.hub import HubReads
from dataloader.storage.remote.retries import Failure, Retries
from dataloader.storage.remote.signed import SignedReads
from dataloader.storage.secrets import without_secrets
from dataloader.storage.spans import MAX_MEMBER_BYTES, WHOLE, Content, changed, too_large
from dataloader.storage.urls import is_http, is_url, server_of

RETRY_SECONDS = 30.0  # A read that fails is tried again for this long.
LOOKUP_SECONDS = 3.0  # Until the server has first answered, a fault is likely a wrong address.
PIECE_BYTES = 4 << 20  # A longer range is fetched in pieces.

# More would only share the bandwidth.
_LARGE_BYTES = 1 << 20
_LARGE_AT_ONCE = 8
_T = TypeVar("_T")


class Client:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        protocol = server_of(url)[0]
        self._options = options
        self._blocking = None if is_async(protocol) else BlockingCalls(url, options)
        self._files = self._blocking.shared if self._blocking else make_filesystem(url, options)
        self._signed = SignedReads.of(self._files, protocol)
        self._hub = HubReads(self._files, self._call) if protocol == "hf" else None
        self._described: dict[str, tuple[int, Any]] = {}  # Each has the count of the Hub's ETags.
        at_once = self._blocking.size if self._blocking and not self._hub else CONNECTIONS
        self._retries = Retries(at_once)
        self._large_slots = asyncio.Semaphore(_LARGE_AT_ONCE)

    @property
    def silent_since(self) -> float:
        """A pause that the server has asked for is no silence."""
        return max(self._retries.last_answer, self._retries.paused_until)

    async def read(self, url: str, start: int, size: int, retries: bool) -> Content | OSError:
        if size <= PIECE_BYTES:
            attempt = partial(
                self._read if size < _LARGE_BYTES else self._read_large, url, start, size
            )
            return await self._retried(attempt, url, RETRY_SECONDS * retries)
        whole = memoryview(bytearray(size))  # To join the pieces would take twice the memory.

        async def fill(at: int) -> OSError | None:
            piece = await self.read(url, start + at, min(PIECE_BYTES, size - at), retries)
            if isinstance(piece, OSError):
                return piece
            whole[at : at + len(piece)] = piece
            return None

        errors = await asyncio.gather(*map(fill, range(0, size, PIECE_BYTES)))
        return next(filter(None, errors), whole.toreadonly())

    async def ask(self, method: str, url: str, **arguments: Any) -> Any:
        """Return what one of the filesystem's methods does, or the error."""
        patience = RETRY_SECONDS if self._retries.last_answer else LOOKUP_SECONDS
        return await self._retried(partial(self._call, method, url, **arguments), url, patience)

    async def describe_again(self, url: str) -> Any:
        """Return what the server tells now of a file that has just been read, or the error."""
        # The Hub allows few lookups, and none is needed while the ranges keep their ETag.
        tags = self._hub.tags_seen(url) if self._hub else None
        known = self._described.get(url)
        if known is not None and known[0] == tags:
            return known[1]
        if self._hub is not None and tags == 1:
            about = await self.ask("info", url)  # This comes from an earlier listing.
            if not isinstance(about, OSError) and self._hub.is_link_of(url, about):
                self._described[url] = tags, about
                return about
        if self._blocking is not None:
            self._blocking.forget_listings()
        about = await self.ask("info", url)
        if tags is not None and not isinstance(about, OSError):
            self._described[url] = tags, about
        return about

    def forget_listings(self) -> None:
        """Any thread may call this."""
        self._described.clear()
        if self._blocking is not None:
            self._blocking.forget_listings()
        if self._hub is not None:
            self._hub.forget_links()

    async def close(self) -> None:
        if self._blocking is not None:
            self._blocking.close()
        helpers = (each.http for each in (self._signed, self._hub) if each is not None)
        for files in (self._files, *helpers):
            for name in ("_session", "_s3"):
                with suppress(Exception):
                    await getattr(files, name).close()

    def url_of(self, name: str, asked: str) -> str:
        """Complete a name that a listing of `asked` has given."""
        if is_url(name) or not is_url(asked):
            return name
        protocol, server = server_of(asked)
        # With SFTP or HDFS, the host is no part of a name.
        has_host = name.startswith("/") and not name.startswith(f"/{server}")
        return f"{protocol}://{server * has_host}{name}"

    async def _read_large(self, url: str, start: int, size: int) -> bytes:
        async with self._large_slots:
            return await self._read(url, start, size)

    async def _read(self, url: str, start: int, size: int) -> bytes:
        if size == WHOLE:
            return await self._read_whole(url)
        if not size:
            return b""
        call = partial(self._call, "cat_file", url, start=start, end=start + size)
        if self._hub is not None:
            content = await self._hub.read(url, start, size)
        elif self._signed is not None:
            content = await self._signed.read(url, start, size, call)
        else:
            content = await call()
        if len(content) > size:
            raise ServerRefusal(NO_RANGES)
        if len(content) < size:
            raise OSError(f"{len(content):,} of {size:,} bytes came")
        return content

    async def _read_whole(self, url: str) -> bytes:
        """Asking for the size first would double the requests."""
        try:
            if self._hub is not None:
                content = await self._hub.read_once(url, MAX_MEMBER_BYTES + 1)
            else:
                content = await self._call("cat_file", url, start=0, end=MAX_MEMBER_BYTES + 1)
        except Exception as error:
            if faults.status_of(error) == 416:  # An empty file has no range at all.
                return b""
            raise
        if len(content) > MAX_MEMBER_BYTES:
            raise ServerRefusal(*too_large().args)
        return content

    def _call(self, method: str, url: str, **arguments: Any) -> Awaitable[Any]:
        if is_http(url) and (" " in url or not url.isascii()):
            url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
        if self._blocking is not None:
            return self._blocking.call(method, url, arguments)
        called: Awaitable[Any] = getattr(self._files, f"_{method}")(url, **arguments)
        return called

    async def _retried(
        self, attempt: Callable[[], Awaitable[_T]], url: str, patience: float
    ) -> _T | OSError:
        found = await self._retries.run(attempt, patience)
        return self._plain(found.error, url, found.tries) if isinstance(found, Failure) else found

    def _plain(self, error: BaseException, url: str, tries: int) -> OSError:
        """Describe an error anew, since the original and its causes may hold credentials."""
        status = faults.status_of(error)
        is_denied = faults.is_denied(error)
        if not is_denied and (isinstance(error, FileNotFoundError) or status == 404):
            return FileNotFoundError("no such file")
        if status == 416:
            return changed()
        text = (
            str(error) if isinstance(error, ServerRefusal) else f"{type(error).__name__}: {error}"
        )
        text = without_secrets(text, url, self._options).rstrip(": ")
        if is_denied:
            return PermissionError(f"access is denied ({text})")
        if faults.is_lasting(error):
            return OSError(text)
        pause = faults.asked_pause(error)
        if pause:
            text += f". The server asks for a pause of {pause:,.0f} seconds"
        if tries > 1:
            text = f"{tries} tries have failed, the last with {text}"
        return ConnectionError(text)
