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


def _uniform(count: int, generator: torch.Generator, low: float, high: float) -> Any:
    empty = torch.empty(count, dtype=torch.float32, device="cpu")
    return empty.uniform_(low, high, generator=generator)


def _exp_uniform(count: int, generator: torch.Generator, low: float, high: float) -> Any:
    return _uniform(count, generator, low, high).exp()


def _words(count: int, generator: torch.Generator) -> Any:
    """The generator's own 32-bit words, of which a 64-bit number takes two."""
    pairs = torch.empty(count // 2, dtype=torch.int64, device="cpu")
    halves = pairs.random_(-(2**63), None, generator=generator).numpy()
    return (halves[:, None] >> [32, 0]).ravel() & 0xFFFFFFFF


class Direct:
    """One call into torch for each number, so that the user's code may draw in between."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self._generator = generator
        # Reused, since every call hands the GIL over. In inference mode they would be read-only.
        with torch.inference_mode(False):
            self._real = torch.empty(1, dtype=torch.float32, device="cpu")
            self._whole = torch.empty(1, dtype=torch.int64, device="cpu")
        self._reals, self._wholes = self._real.numpy(), self._whole.numpy()

    def uniform(self, low: float, high: float) -> float:
        self._real.uniform_(low, high, generator=self._generator)
        return float(self._reals[0])

    def exp_uniform(self, low: float, high: float) -> float:
        self._real.uniform_(low, high, generator=self._generator).exp_()
        return float(self._reals[0])

    def below(self, count: int) -> int:
        self._whole.random_(count, generator=self._generator)
        return int(self._wholes[0])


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
    def __init__(self) -> None:
        self.generator = torch.Generator()
        self.private, self.shared = Direct(self.generator), Direct()
        self.paged: Paged | None = None


_thread = _Thread()


def current_draws() -> Draws:
    """For one sample. Without the loader's `seed`, a worker thread has a generator for life,
    seeded as the process in its place would be."""
    if (seed := private_seed()) is not None:
        _thread.generator.manual_seed(seed)
        return _thread.private
    if (info := thread_worker()) is None:
        return _thread.shared
    if _thread.paged is None:
        _thread.paged = Paged(info.seed)
    return _thread.paged
