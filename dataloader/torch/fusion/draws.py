"""The random numbers that torchvision would draw, one at a time and in its order."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

import torch

from dataloader.core.info import thread_worker
from dataloader.core.task import private_seed


class Draws(Protocol):
    def uniform(self, low: float, high: float) -> float: ...

    def exp_uniform(self, low: float, high: float) -> float:
        """`exp` of a uniform number, both in torch's float32."""

    def below(self, count: int) -> int: ...


def _uniform(count: int, generator: torch.Generator | None, low: float, high: float) -> Any:
    empty = torch.empty(count, dtype=torch.float32, device="cpu")
    return empty.uniform_(low, high, generator=generator)


def _exp_uniform(count: int, generator: torch.Generator | None, low: float, high: float) -> Any:
    return _uniform(count, generator, low, high).exp()


def _words(count: int, generator: torch.Generator) -> Any:
    """The generator's own 32-bit words, of which a 64-bit number takes two."""
    pairs = torch.empty(count // 2, dtype=torch.int64, device="cpu")
    halves = pairs.random_(-(2**63), None, generator=generator).numpy()
    return (halves[:, None] >> [32, 0]).ravel() & 0xFFFFFFFF


class Direct:
    """From the global generator, which the user's code may draw from in between."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self._generator = generator

    def uniform(self, low: float, high: float) -> float:
        return float(_uniform(1, self._generator, low, high))

    def exp_uniform(self, low: float, high: float) -> float:
        return float(_exp_uniform(1, self._generator, low, high))

    def below(self, count: int) -> int:
        return int(torch.randint(count, (1,), generator=self._generator, device="cpu"))


class Paged:
    """The same numbers from a private generator, without handing over the GIL for each.

    Any draw takes one word. So torch turns a page of words into each kind of number that is
    asked for, and a draw takes the next place in its kind's column.
    """

    def __init__(self, seed: int, page: int = 2048) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._start = self._generator.get_state()
        self._page, self._used = page, 0
        self._columns: dict[tuple[Any, ...], list[Any]] = {}

    def uniform(self, low: float, high: float) -> float:
        return float(self._take(_uniform, low, high))

    def exp_uniform(self, low: float, high: float) -> float:
        return float(self._take(_exp_uniform, low, high))

    def below(self, count: int) -> int:
        return int(self._take(_words)) % count

    def _take(self, *kind: Any) -> Any:
        if self._used == self._page:  # the last column has left the generator at the page's end
            self._start, self._used, self._columns = self._generator.get_state(), 0, {}
        if (column := self._columns.get(kind)) is None:
            draw: Callable[..., Any] = kind[0]
            self._generator.set_state(self._start)
            column = self._columns[kind] = draw(self._page, self._generator, *kind[1:]).tolist()
        self._used += 1
        return column[self._used - 1]


class _Thread(threading.local):
    draws: Paged | None = None
    generator: torch.Generator | None = None


_thread = _Thread()
_global = Direct()


def current_draws() -> Draws:
    """For one sample. Without the loader's `seed`, a worker thread has a generator for life,
    seeded as the process in its place would be."""
    if (seed := private_seed()) is not None:
        _thread.generator = _thread.generator or torch.Generator()
        return Direct(_thread.generator.manual_seed(seed))
    if (info := thread_worker()) is None:
        return _global
    if _thread.draws is None:
        _thread.draws = Paged(info.seed)
    return _thread.draws
