"""Delivering once a stream that gives every worker the same samples.

Each worker has a copy of an iterable dataset, and one that never asks which worker it is in yields
all its samples in each. But not asking proves nothing: the workers may share a queue, or make
random samples. So a batch is dropped only if its worker has given the same batches as another from
the start. A few equal samples may be chance, so the first ones are only held back.
"""

from dataclasses import dataclass, field
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.core.tasks import Result, StreamNews

_EVIDENCE = 32  # This many equal samples in a row are no chance.
_END = -1  # This stands for the digest of a stream's end.


@dataclass
class Twins:
    """The comparison of the workers in one pass over a stream."""

    num_workers: int
    batch_size: int
    suspects: set[int]  # These workers have given nothing that differs from the others'.
    lap: int = 0
    # This maps the number of a batch to the worker that gave it first, and its digest.
    firsts: dict[int, tuple[int, int]] = field(default_factory=dict)
    counts: dict[int, int] = field(default_factory=dict)  # These are each worker's batches.
    _held_back: dict[int, list[Result]] = field(default_factory=dict)
    _endings: dict[int, StreamNews] = field(default_factory=dict)

    @classmethod
    def begin(cls, num_workers: int, batch_size: int, lap: int = 0) -> "Twins":
        suspects = set(range(num_workers)) if num_workers > 1 else set()
        return cls(num_workers, batch_size, suspects, lap)

    def is_compared(self, worker: int, lap: int) -> bool:
        return worker in self.suspects or lap > self.lap

    def to_deliver(self, result: Result, news: StreamNews, worker: int) -> list[Result]:
        """Take a worker's next result, and return the batches that the loop gets now."""
        own = [] if result.ended else [result]
        if worker in self._endings:
            return own
        if result.ended:
            self._endings[worker] = news
        if worker not in self.suspects:
            return own
        number = self.counts.get(worker, 0)
        self.counts[worker] = number + 1
        content = _END if result.ended else news.content
        if content is None:
            return self._clear(worker) + own
        first, expected = self.firsts.setdefault(number, (worker, content))
        self.firsts.pop(min(self.counts.get(each, 0) for each in self.suspects) - 1, None)
        if first == worker:
            return own
        if content != expected:
            if number * self.batch_size >= _EVIDENCE:
                raise DataLoaderError(
                    f"workers {first} and {worker} gave the same first {number} batches of an "
                    "iterable dataset, which were delivered once, and now they differ. Use "
                    "get_worker_info() in __iter__ to yield only the worker's share"
                )
            return self._clear(worker) + own
        if result.ended or (number + 1) * self.batch_size >= _EVIDENCE:
            self._held_back.pop(worker, None)
        else:
            self._held_back.setdefault(worker, []).append(result)
        return []

    def refuse_doubling(self, dataset: Any) -> None:
        """At the end, raise if the workers gave the same samples in different ways."""
        endings = list(self._endings.values())
        if self.num_workers < 2 or len(endings) < self.num_workers or self.suspects:
            return
        if any(each.bag is None or each.samples != endings[0].samples for each in endings):
            return
        samples = endings[0].samples
        is_shuffled = all(each.is_varied and each.bag == endings[0].bag for each in endings)
        if not samples or not (is_shuffled or samples == _length(dataset)):
            return
        self._endings.clear()
        raise DataLoaderError(
            f"each of {self.num_workers} workers has given all {samples:,} samples of "
            f"{type(dataset).__name__}, in an order or with random changes of its own, so the "
            "epoch has had each more than once. Use get_worker_info() in __iter__ to yield only "
            "the worker's share, or set num_workers=1"
        )

    def to_list(self) -> list[Any]:
        """Return the form that a checkpoint holds."""
        firsts = [[number, *first] for number, first in self.firsts.items()]
        return [[[each, self.counts.get(each, 0)] for each in sorted(self.suspects)], firsts]

    def resume(self, stored: list[Any]) -> None:
        counts, firsts = stored
        self.counts = dict(map(tuple, counts))
        self.suspects = set(self.counts)
        self.firsts = {number: (worker, content) for number, worker, content in firsts}

    def frozen(self) -> "Twins":
        return Twins(
            num_workers=self.num_workers,
            batch_size=self.batch_size,
            suspects=set(self.suspects),
            lap=self.lap,
            firsts=dict(self.firsts),
            counts=dict(self.counts),
        )

    def _clear(self, worker: int) -> list[Result]:
        """Return what was held back of a worker that has samples of its own after all."""
        self.suspects.discard(worker)
        if len(self.suspects) > 1:
            return self._held_back.pop(worker, [])
        released = [result for held in self._held_back.values() for result in held]
        self.suspects.clear()
        self.firsts.clear()
        self._held_back.clear()
        return released


def _length(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except Exception:  # A stream need not have one, and says so in many ways.
        return None
