"""When a request to one server is tried again. All of this runs on fsspec's event loop."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from itertools import count
from random import Random
from typing import NamedTuple, TypeVar

from dataloader.storage.remote import faults

WINDOW_SECONDS = 300.0  # The Hub's rate limit has a window of this length.

_LIMITED_WINDOWS = 2.2  # Other jobs may use up one window. A limit that lasts longer is an error.
_TOKEN_SECONDS = 1.0
_T = TypeVar("_T")


class Failure(NamedTuple):
    error: BaseException
    tries: int


class Retries:
    def __init__(self, at_once: int) -> None:
        self._slots = asyncio.Semaphore(at_once)
        self._jitter = Random(os.urandom(8))
        self.last_answer = 0.0
        self.paused_until = 0.0  # A rate limit holds for all requests, so they all wait.

    async def run(self, attempt: Callable[[], Awaitable[_T]], patience: float) -> _T | Failure:
        """Without patience there is one try, whatever the server asks for."""
        began = time.monotonic()
        first_fault = None
        for tries in count(1):
            try:
                async with self._slots:
                    while patience and (left := self.paused_until - time.monotonic()) > 0:
                        await asyncio.sleep(left)
                    found = await attempt()
                self.last_answer = time.monotonic()
                return found
            except Exception as raised:
                error = faults.first_cause(raised)
            now = time.monotonic()
            asked = faults.asked_pause(error)
            pause = min(0.01 * 2 ** min(tries, 16), 4.0) * self._jitter.uniform(0.5, 1)
            if patience and (asked is not None or faults.status_of(error) == 429):
                until = now + (asked or 0) + pause
                if until > max(began, self.last_answer) + _LIMITED_WINDOWS * WINDOW_SECONDS:
                    return Failure(error, tries)
                self.paused_until = max(self.paused_until, until)
                first_fault = None
                continue
            first_fault = first_fault or now
            if now + pause > first_fault + min(patience, _patience_with(error)):
                return Failure(error, tries)
            await asyncio.sleep(pause)
        raise AssertionError


def _patience_with(error: BaseException) -> float:
    if faults.has_stale_token(error):
        return _TOKEN_SECONDS
    return 0.0 if faults.is_lasting(error) else float("inf")
