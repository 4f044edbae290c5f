"""Reading ranges from S3 through signed URLs.

botocore spends over a millisecond of CPU on each request, which is twice what a photo takes to
decode. A URL is signed once for a whole shard, and a plain HTTP request costs a quarter of that.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from dataloader.storage.remote.filesystems import make_filesystem

_VALID_SECONDS = 900
_MOST_FAILURES = 8


class SignedReads:
    """Any read that fails this way is left to s3fs, so its retries and errors hold."""

    def __init__(self, s3: Any) -> None:
        self._s3 = s3
        self.http = make_filesystem("http://", {})
        self._urls: dict[str, tuple[str, float]] = {}  # Each comes with the time to renew it.
        self._failures = 0
        self._has_worked = False

    @classmethod
    def of(cls, files: Any, protocol: str) -> "SignedReads | None":
        is_s3fs = protocol in ("s3", "s3a") and type(files).__module__ == "s3fs.core"
        return cls(files) if is_s3fs and "proxies" not in files.config_kwargs else None

    async def read(
        self, url: str, start: int, size: int, usual: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        if self._has_worked or self._failures < _MOST_FAILURES:
            with suppress(Exception):
                signed = await self._sign(url)
                content: bytes = await self.http._cat_file(signed, start=start, end=start + size)
                self._has_worked = True
                return content
            self._urls.pop(url, None)
        content = await usual()
        self._failures += 1  # It counts only now, since an outage says nothing about signing.
        return content

    async def _sign(self, url: str) -> str:
        known = self._urls.get(url)
        if known is None or known[1] < time.monotonic():
            signed = await self._s3._url(url, expires=_VALID_SECONDS)
            parts = urlsplit(signed)
            if parts.scheme in getproxies() and not proxy_bypass(parts.netloc):
                raise OSError("only botocore goes through the proxy")
            known = self._urls[url] = signed, time.monotonic() + _VALID_SECONDS / 2
        return known[0]
