"""Many requests in flight, and the threads that wait for them."""

import asyncio
import time
import weakref
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from dataloader.core.cancellation import check_cancelled
from dataloader.core.tally import timing
from dataloader.core.waiting import wait_for
from dataloader.storage.cache.downloads import FileCache, Stamped
from dataloader.storage.remote.client import PIECE_BYTES, Client
from dataloader.storage.remote.filesystems import event_loop
from dataloader.storage.remote.versions import is_same, stamp_in
from dataloader.storage.spans import WHOLE, Content, Span, StoredFile, changed

SILENT_SECONDS = 60.0  # If the servers answer no request for this long, the others are given up.

_HURRIED_SECONDS = 3.0
_GAP_BYTES = 64 << 10  # It is cheaper to fetch this much in vain than to make another request.
_HEADER_BYTES = 2047  # Between neighbours in a tar file lie at most padding and a PAX header.
_HUBS_SPARE = 8  # The Hub is far away, so only one byte in this many is fetched in vain.
_USUAL_BYTES = 256 << 10  # A file of unknown size counts as this large.

Request = tuple[Client, Callable[[], Awaitable[Any]]]


class Requests:
    """Requests that run on fsspec's thread, and are cancelled when this object is dropped."""

    def __init__(self, requests: Sequence[Request], hurried: bool = False) -> None:
        self._future: Future[list[Any]] = Future()
        if not requests:
            self._future.set_result([])
            return
        loop = event_loop()
        silent = min(SILENT_SECONDS, _HURRIED_SECONDS) if hurried else SILENT_SECONDS
        self._future = asyncio.run_coroutine_threadsafe(_gather(requests, silent), loop)
        weakref.finalize(self, loop.call_soon_threadsafe, self._future.cancel).atexit = False

    def results(self) -> list[Any]:
        """Wait for them all. A request that has failed gives its OSError."""
        if not self._future.done():
            with timing("read"):
                wait_for(self._future, check_cancelled)
        return self._future.result()


async def _gather(requests: Sequence[Request], silent: float) -> list[Any]:
    began = time.monotonic()
    clients = {client for client, _ in requests}
    tasks = [asyncio.ensure_future(start()) for _, start in requests]
    pending = set(tasks)
    try:
        while pending:
            latest = max(began, *(client.silent_since for client in clients))
            patience = latest + silent - time.monotonic()
            if patience <= 0:
                break
            _, pending = await asyncio.wait(pending, timeout=patience)
    finally:
        for task in pending:
            task.cancel()
    silence = TimeoutError(f"the server has not answered for {silent:g} seconds")
    return [silence if task in pending else task.result() for task in tasks]


class Download:
    """Some spans on their way, apart from those that the cache has.

    If it is `hurried`, each request has one short try.
    """

    def __init__(
        self,
        spans: Sequence[Span],
        client_for: Callable[[str], Client],
        cache: FileCache | None,
        hurried: bool = False,
    ) -> None:
        cached, unconfirmed = cache.look_up(spans) if cache else ({}, {})
        self.size = sum(map(weight, spans))
        self.cached_share = (len(cached) + len(unconfirmed)) / len(spans)
        self._found: dict[Span, Content | OSError] = dict(cached)
        self._groups = list(merged(span for span in spans if span not in cached))
        self._cache = cache
        self.is_whole = False
        requests: list[Request] = []
        for span, _ in self._groups:
            client = client_for(span[0].address)
            if cache is not None and span[2] == WHOLE:
                start = partial(_read_object, client, span[0], unconfirmed.get(span), not hurried)
                requests.append((client, start))
            else:
                requests.append((client, partial(_read_range, client, span, not hurried)))
        self._requests = Requests(requests, hurried)

    def get(self, span: Span) -> Content | OSError:
        if not self.is_whole:
            self._collect()
        return self._found[span]

    def has_failed(self, span: Span) -> bool:
        return isinstance(self._found.get(span), OSError)

    def _collect(self) -> None:
        ranges: dict[Span, Content] = {}
        objects: dict[Span, Stamped] = {}
        for ((_, first, _), spans), data in zip(
            self._groups, self._requests.results(), strict=True
        ):
            if isinstance(data, OSError):
                self._found.update(dict.fromkeys(spans, data))
            elif isinstance(data, Stamped):
                objects[spans[0]] = data
                self._found[spans[0]] = data.content
            elif len(spans) == 1:
                ranges[spans[0]] = data
            else:
                view = memoryview(data)
                ranges.update((span, view[span[1] - first :][: span[2]]) for span in spans)
        self._found.update(ranges)
        self.is_whole = True
        if self._cache is not None and ranges:
            self._cache.add(ranges)
        if self._cache is not None and objects:
            self._cache.add_objects(objects)


async def _read_range(client: Client, span: Span, retries: bool) -> Content | OSError:
    file, start, size = span
    content = await client.read(file.address, start, size, retries)
    if not file.tail or isinstance(content, OSError):
        return content
    about = await client.describe_again(file.address)
    if isinstance(about, OSError):
        return about
    if not is_same(file, about):
        return changed()
    if stamp_in(about):
        return content
    length, checksum = file.tail
    tail = await client.read(file.address, file.size - length, length, retries)
    if isinstance(tail, OSError):
        return tail
    return content if zlib.crc32(tail) == checksum else changed()


async def _read_object(
    client: Client, file: StoredFile, kept: Stamped | None, retries: bool
) -> Stamped | OSError:
    """The stamp is asked for first. Newer bytes under an older stamp are only fetched again."""
    about = await client.ask("info", file.address) if retries else {}
    if isinstance(about, ConnectionError):
        return about
    stamp = "" if isinstance(about, OSError) else stamp_in(about)
    if kept is not None and stamp and stamp == kept.stamp:
        return kept
    content = await client.read(file.address, 0, WHOLE, retries)
    if isinstance(content, OSError):
        return content
    if kept is not None and stamp == kept.stamp and bytes(kept.content) == content:
        return kept
    return Stamped(content, stamp, is_stored=False)


def weight(span: Span) -> int:
    return _USUAL_BYTES if span[2] == WHOLE else span[2]


def merged(spans: Iterable[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Yield ranges that cover the spans, each with those that lie in it."""
    group: list[Span] = []
    first = last = spare = 0
    for span in sorted(spans):
        file, start, size = span
        gap = start - last
        spare = spare + size // _HUBS_SPARE
        is_near = gap <= _GAP_BYTES and start + size <= first + PIECE_BYTES
        if is_near and gap > _HEADER_BYTES and file.address.startswith("hf://"):
            is_near = gap <= spare
            spare = spare - gap
        if group and is_near and file == group[0][0] and WHOLE not in (size, group[0][2]):
            group.append(span)
            last = max(last, start + size)
            continue
        if group:
            yield (group[0][0], first, last - first), group
        group = [span]
        first = start
        last = start + size
        spare = size // _HUBS_SPARE
    if group:
        yield (group[0][0], first, last - first), group
