"""Reading ranges from the Hugging Face Hub.

The Hub allows only so many requests in five minutes, and sends each one for a large file on to a
content network. So a file is looked up once, and its ranges come from where that has led. The
filesystem of `huggingface_hub` would ask the Hub for each range, and sleep on a thread that nothing
can cancel when it meets the limit.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from dataloader.core.imports import require
from dataloader.storage.remote.faults import is_lasting
from dataloader.storage.remote.filesystems import make_filesystem

_VALID_SECONDS = 300.0  # A link is signed for longer than this.
_MOST_FAILURES = 8

Call = Callable[[str, str], Awaitable[Any]]


class _Link(NamedTuple):
    on_hub: str
    elsewhere: str | None  # The Hub serves small files itself.
    content: str  # This is the hash of the file.
    renew_at: float


class HubReads:
    def __init__(self, hub: Any, call: Call) -> None:
        self._call = call
        self.http = make_filesystem("http://", {})
        utils = require("huggingface_hub.utils", "remote", "An hf:// URL")
        self._login = utils.build_hf_headers(token=hub.token)
        self._links: dict[str, _Link] = {}
        self._lookups: dict[str, asyncio.Future[_Link]] = {}
        self._tags: dict[str, set[str | None]] = {}
        self._failures = 0

    async def read(self, url: str, start: int, size: int) -> bytes:
        link = await self._link(url)
        wanted = {"Range": f"bytes={start}-{start + size - 1}"}
        if link.elsewhere is not None and self._failures < _MOST_FAILURES:
            try:
                content = await self._get(url, link.elsewhere, wanted)
                self._failures = 0
                return content
            except Exception as error:
                if not is_lasting(error):
                    raise
                self._failures += 1  # It has expired, or holds only for the request that got it.
                self._links.pop(url, None)
        return await self._get(url, link.on_hub, self._login | wanted)

    async def read_once(self, url: str, size: int) -> bytes:
        """A link is of no use for a file that takes one request."""
        wanted = {"Range": f"bytes=0-{size - 1}"}
        return await self._get(None, await self._call("url", url), self._login | wanted)

    def tags_seen(self, url: str) -> int | None:
        """Count the ETags that the file's ranges have come with, if all had one."""
        tags = self._tags.get(url, {None})
        return None if None in tags else len(tags)

    def is_link_of(self, url: str, about: Mapping[str, Any]) -> bool:
        """Whether the Hub gave the file's link for the content that a listing describes."""
        lfs = about.get("lfs") or {}
        link = self._links.get(url)
        return link is not None and link.content in (about.get("blob_id"), lfs.get("sha256"))

    def forget_links(self) -> None:
        self._links.clear()

    async def _link(self, url: str) -> _Link:
        """The reads that wait for one lookup also share its failure, which counts as one."""
        link = self._links.get(url)
        if link is not None and link.renew_at > time.monotonic():
            return link
        lookup = self._lookups.get(url)
        if lookup is None:
            lookup = self._lookups[url] = asyncio.ensure_future(self._new_link(url))
            # asyncio would log an error that no read is left to receive.
            lookup.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(lookup)

    async def _new_link(self, url: str) -> _Link:
        try:
            link = self._links[url] = await self._look_up(await self._call("url", url))
            return link
        finally:
            del self._lookups[url]

    async def _look_up(self, on_hub: str) -> _Link:
        session = await self.http.set_session()
        how = {"headers": self._login, "allow_redirects": False, "raise_for_status": False}
        async with session.head(self.http.encode_url(on_hub), **how) as reply:
            if reply.status == 429:  # Any other fault will show in the read.
                reply.raise_for_status()
        target = urljoin(on_hub, reply.headers.get("Location", ""))
        is_elsewhere = urlsplit(target).netloc != urlsplit(on_hub).netloc
        tag = reply.headers.get("X-Linked-Etag") or reply.headers.get("ETag", "")
        return _Link(
            on_hub=on_hub,
            elsewhere=target if is_elsewhere else None,
            content=tag.removeprefix("W/").strip('"'),
            renew_at=time.monotonic() + _VALID_SECONDS,
        )

    async def _get(self, url: str | None, link: str, headers: dict[str, str]) -> bytes:
        session = await self.http.set_session()
        async with session.get(self.http.encode_url(link), headers=headers) as reply:
            reply.raise_for_status()
            content: bytes = await reply.read()
        if url is not None:
            self._tags.setdefault(url, set()).add(reply.headers.get("ETag"))
        return content
