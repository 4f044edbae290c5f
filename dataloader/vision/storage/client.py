"""Requests to one server, with retries. All of this runs on fsspec's event loop."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from random import Random
from typing import Any, TypeVar
from urllib.parse import quote

from dataloader.vision.storage import MAX_MEMBER_BYTES, WHOLE, changed, too_large
from dataloader.vision.storage.filesystems import CONNECTIONS, NO_RANGES, Refusal, make_filesystem
from dataloader.vision.storage.signed import SignedReads
from dataloader.vision.storage.urls import is_http, is_url, server_of, without_secrets

RETRY_SECONDS = 30.0  # A read that fails is tried again for this long.
LOOKUP_SECONDS = 3.0  # Until the server has first answered, a fault is likely a wrong address.
PIECE_BYTES = 4 << 20  # A longer range is fetched in pieces.

_LARGE_BYTES, _LARGE_AT_ONCE = 1 << 20, 8  # More would only share the bandwidth.
_THREADS = 16  # A filesystem that has no asynchronous methods gets this many.
_LASTING = (Refusal, FileNotFoundError, PermissionError, IsADirectoryError, TypeError, ValueError)
_LASTING_NAMES = ("Credential", "Certificate", "ProfileNotFound", "ParamValidation")
_T = TypeVar("_T")


class Client:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._options, self._files = options, make_filesystem(url, options)
        self._signed = SignedReads.of(self._files, server_of(url)[0])
        self._threads = None
        if not self._files.async_impl:
            self._threads = ThreadPoolExecutor(_THREADS, "fsspec-read")
        self._slots = asyncio.Semaphore(_THREADS if self._threads else CONNECTIONS)
        self._large_slots = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._jitter = Random(os.urandom(8))
        self.last_answer = 0.0

    async def read(self, url: str, start: int, size: int, retries: bool) -> bytes | OSError:
        if size <= PIECE_BYTES:
            attempt = partial(
                self._read if size < _LARGE_BYTES else self._read_large, url, start, size
            )
            return await self._retried(attempt, url, RETRY_SECONDS * retries)
        starts, end = range(start, start + size, PIECE_BYTES), start + size
        reads = (self.read(url, at, min(PIECE_BYTES, end - at), retries) for at in starts)
        pieces: list[Any] = await asyncio.gather(*reads)
        return next((p for p in pieces if isinstance(p, OSError)), None) or b"".join(pieces)

    async def ask(self, method: str, url: str, **arguments: Any) -> Any:
        """Return what one of the filesystem's methods does, or the error."""
        patience = RETRY_SECONDS if self.last_answer else LOOKUP_SECONDS
        return await self._retried(partial(self._call, method, url, **arguments), url, patience)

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
        content: bytes = await (
            self._signed.read(url, start, size, call) if self._signed else call()
        )
        if len(content) > size:
            raise Refusal(NO_RANGES)
        if len(content) < size:
            raise OSError(f"{len(content):,} of {size:,} bytes came")
        return content

    async def _read_whole(self, url: str) -> bytes:
        """Asking for the size first would double the requests."""
        try:
            content: bytes = await self._call("cat_file", url, start=0, end=MAX_MEMBER_BYTES + 1)
        except Exception as error:
            if _status(error) == 416:  # An empty file has no range at all.
                return b""
            raise
        if len(content) > MAX_MEMBER_BYTES:
            raise Refusal(*too_large().args)
        return content

    def _call(self, method: str, url: str, **arguments: Any) -> Awaitable[Any]:
        if is_http(url) and (" " in url or not url.isascii()):
            url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
        if self._threads is None:
            called: Awaitable[Any] = getattr(self._files, f"_{method}")(url, **arguments)
            return called
        call = partial(getattr(self._files, method), url, **arguments)
        return asyncio.get_running_loop().run_in_executor(self._threads, call)

    async def _retried(
        self, attempt: Callable[[], Awaitable[_T]], url: str, patience: float
    ) -> _T | OSError:
        deadline = None
        for tries in count(1):
            try:
                async with self._slots:
                    found = await attempt()
                self.last_answer = time.monotonic()
                return found
            except Exception as raised:
                error = _first_cause(raised)
                deadline = deadline or time.monotonic() + patience
                pause = min(0.01 * 2**tries, 4.0) * self._jitter.uniform(0.5, 1)
                if _is_lasting(error) or time.monotonic() + pause > deadline:
                    return self._plain(error, url, tries)
            await asyncio.sleep(pause)
        raise AssertionError

    def _plain(self, error: BaseException, url: str, tries: int) -> OSError:
        """Describe an error anew, since the original and its causes may hold credentials."""
        if isinstance(error, FileNotFoundError) or _status(error) == 404:
            return FileNotFoundError("no such file")
        if _status(error) == 416:
            return changed()
        text = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
        text = without_secrets(text, url, self._options).rstrip(": ")
        if isinstance(error, PermissionError) or _status(error) in (401, 403):
            return PermissionError(f"access is denied ({text})")
        if _is_lasting(error):
            return OSError(text)
        return ConnectionError(f"{tries} tries have failed, the last with " * (tries > 1) + text)


def _first_cause(error: BaseException) -> BaseException:
    """Over HTTP, fsspec reports any fault of a lookup as a missing file."""
    hides_another = isinstance(error, FileNotFoundError) and is_http(str(error))
    return error.__cause__ or error if hides_another else error


def _status(error: BaseException) -> int | None:
    """Find the HTTP status in an error of aiohttp's, or of botocore's that s3fs has translated."""
    reply = getattr(error.__cause__, "response", None)
    of_s3 = reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if type(reply) is dict else None
    status = getattr(error, "status", of_s3)
    return status if isinstance(status, int) else None


def _is_lasting(error: BaseException) -> bool:
    if (status := _status(error)) is not None:
        return 400 <= status < 500 and status not in (408, 429)
    return isinstance(error, _LASTING) or any(n in type(error).__name__ for n in _LASTING_NAMES)
