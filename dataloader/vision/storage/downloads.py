"""Many requests in flight, and the threads that wait for them."""

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from dataloader.core.waiting import wait_for
from dataloader.sampling.context import check_cancelled, timing
from dataloader.vision.storage import WHOLE, Content, Span
from dataloader.vision.storage.client import PIECE_BYTES, Client
from dataloader.vision.storage.filesystems import event_loop

SILENT_SECONDS = 60.0  # If the servers answer no request for this long, the others are given up.

_HURRIED_SECONDS = 3.0
_GAP_BYTES = 64 << 10  # It is cheaper to fetch this much in vain than to make another request.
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
    began, clients = time.monotonic(), {client for client, _ in requests}
    tasks = [asyncio.ensure_future(start()) for _, start in requests]
    pending = set(tasks)
    try:
        while pending:
            latest = max(began, *(client.last_answer for client in clients))
            if (patience := latest + silent - time.monotonic()) <= 0:
                break
            _, pending = await asyncio.wait(pending, timeout=patience)
    finally:
        for task in pending:
            task.cancel()
    silence = TimeoutError(f"the server has not answered for {silent:g} seconds")
    return [silence if task in pending else task.result() for task in tasks]


class Download:
    """Some spans on their way. `cached` has those that need no request.

    If it is `hurried`, each request has one short try.
    """

    def __init__(
        self,
        spans: Sequence[Span],
        client_for: Callable[[str], Client],
        cached: dict[Span, Content],
        keep: Callable[[dict[Span, Content]], None] | None,
        hurried: bool = False,
    ) -> None:
        self.size, self.cached_share = sum(map(weight, spans)), len(cached) / len(spans)
        self._found: dict[Span, Content | OSError] = dict(cached)
        self._groups = list(merged(span for span in spans if span not in cached))
        self._keep, self.is_whole = keep, False
        requests = [_request(client_for, whole, not hurried) for whole, _ in self._groups]
        self._requests = Requests(requests, hurried)

    def get(self, span: Span) -> Content | OSError:
        if not self.is_whole:
            self._collect()
        return self._found[span]

    def has_failed(self, span: Span) -> bool:
        return isinstance(self._found.get(span), OSError)

    def _collect(self) -> None:
        fetched: dict[Span, Content] = {}
        for ((_, first, _), spans), data in zip(
            self._groups, self._requests.results(), strict=True
        ):
            if isinstance(data, OSError):
                self._found.update(dict.fromkeys(spans, data))
            elif len(spans) == 1:
                fetched[spans[0]] = data
            else:
                view = memoryview(data)
                fetched.update((span, view[span[1] - first :][: span[2]]) for span in spans)
        self._found.update(fetched)
        self.is_whole = True
        if self._keep is not None and fetched:
            self._keep(fetched)


def _request(client_for: Callable[[str], Client], span: Span, retries: bool) -> Request:
    file, start, size = span
    client = client_for(file.address)
    return client, lambda: client.read(file.address, start, size, retries)


def weight(span: Span) -> int:
    return _USUAL_BYTES if span[2] == WHOLE else span[2]


def merged(spans: Iterable[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Yield ranges that cover the spans, each with those that lie in it."""
    group: list[Span] = []
    first = last = 0
    for span in sorted(spans):
        file, start, size = span
        is_near = start <= last + _GAP_BYTES and start + size <= first + PIECE_BYTES
        if group and is_near and file == group[0][0] and WHOLE not in (size, group[0][2]):
            group.append(span)
            last = max(last, start + size)
            continue
        if group:
            yield (group[0][0], first, last - first), group
        group, first, last = [span], start, start + size
    if group:
        yield (group[0][0], first, last - first), group
