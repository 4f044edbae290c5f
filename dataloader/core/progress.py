"""A progress bar on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import TypeVar

_T = TypeVar("_T")


def progress(
    batches: Iterable[Sequence[_T]], total: int, title: str, log_every: float = inf
) -> Iterator[_T]:
    """Yield the batches' items. A terminal shows a bar, and a log gets a line now and then."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    done = 0
    due = 0.0 if is_terminal else time.monotonic() + log_every

    def show() -> None:
        nonlocal due
        bar = f"{title} [{'#' * (24 * done // max(total, 1)):<24}] {done:,}/{total:,}"
        print(f"\r{bar}" if is_terminal else f"{bar}\n", end="", file=sys.stderr, flush=True)
        due = time.monotonic() + (0.1 if is_terminal else log_every)

    try:
        if is_terminal:
            show()
        for batch in batches:
            done += len(batch)
            if time.monotonic() > due or (is_terminal and done == total):
                show()
            yield from batch
    finally:
        if is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
