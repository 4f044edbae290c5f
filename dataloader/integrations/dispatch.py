"""An iterable dataset under accelerate: one process reads it, and deals its batches out.

If every process read the stream and kept a share, all would have to see one order. A stream that
shuffles by the clock does not give that.

A step is a batch for each share. Each worker's stream may end within a step, but accelerate drops
padding only from the last step of all. So such samples wait until the end, and are batched there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from dataloader.core.errors import DataLoaderError
from dataloader.engine.base import Bookmark


class Deal(NamedTuple):
    batches: list[Any]
    samples: int  # Any further ones in the batches are padding.
    place: tuple[int, ...] = ()  # This is the same in a resumed run, and differs for each step.


class Leftover(NamedTuple):
    samples: list[Any]


@dataclass(frozen=True)
class DealMaker:
    """The `collate_fn` of the process that reads. It takes the samples of a whole step."""

    collate_fn: Callable[[Any], Any]
    batch_size: int | None
    shares: int

    @property
    def size(self) -> int:
        return (self.batch_size or 1) * self.shares

    def __call__(self, samples: list[Any]) -> Deal | Leftover:
        return self.step(samples) if len(samples) == self.size else Leftover(samples)

    def step(self, samples: list[Any]) -> Deal:
        size = -(-len(samples) // self.shares)
        padded = [samples[at % len(samples)] for at in range(size * self.shares)]
        parts = [padded[at : at + size] for at in range(0, len(padded), size)]
        is_batched = self.batch_size is not None
        return Deal(
            [self.collate_fn(part if is_batched else part[0]) for part in parts], len(samples)
        )


class Dealer:
    """The steps of one loop, in the process that reads.

    No state holds the waiting samples. So while there are any, the place to save is the one before
    the first of them, with the number of steps since, which a resumed loop makes again and drops.
    """

    def __init__(
        self, results: Iterator[Any], maker: DealMaker, bookmark: Callable[[], Bookmark], skip: int
    ) -> None:
        self._results = results
        self._maker = maker
        self._bookmark = bookmark
        self._skip = skip
        self._waiting: list[Any] = []
        self._before_waiting: Bookmark | None = None
        self._steps_since = 0

    def place(self) -> tuple[Bookmark, int]:
        if self._before_waiting is None:
            return self._bookmark(), self._skip
        return self._before_waiting, self._steps_since + self._skip

    def next_step(self) -> Deal:
        while self._skip:
            self._make_step()
            self._skip -= 1
        step = self._make_step()
        bookmark, steps_since = self.place()
        return step._replace(place=(*bookmark.epochs.place(), steps_since))

    def _make_step(self) -> Deal:
        while True:
            before = self._before_waiting or self._bookmark()
            result = next(self._results, None)
            if not isinstance(result, Leftover):
                break
            self._before_waiting = before
            self._waiting += result.samples
        if result is None and not self._waiting:
            self._before_waiting = None
            raise StopIteration
        if result is None:
            samples = self._waiting[: self._maker.size]
            del self._waiting[: self._maker.size]
            result = self._maker.step(samples)
        self._steps_since += self._before_waiting is not None
        step: Deal = result
        return step


def share_deal(dealer: Dealer | None) -> Deal:
    """Every process calls this, and only the first has a dealer. All get its end or its error."""
    broadcast = import_module("accelerate.utils").broadcast_object_list
    try:
        step = None if dealer is None else dealer.next_step()
    except StopIteration:
        step = None
    except Exception as error:
        broadcast([f"{type(error).__name__}: {error}"])
        raise
    (received,) = broadcast([step])
    if isinstance(received, str):
        raise DataLoaderError(f"process 0, which reads the iterable dataset, raised {received}")
    if received is None:
        raise StopIteration
    shared: Deal = step or received
    return shared
