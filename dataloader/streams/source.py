"""Reading one source of a stream, so that every reader of it sees the same samples.

Several workers and ranks may each keep a part of a source, and a resumed run reads it again. So its
code runs as if it were alone. It is told of no worker, or it would keep only that worker's share.
And its random numbers follow from the source and the epoch, in case it shuffles or filters itself.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dataloader.core import generators
from dataloader.core.cancellation import check_cancelled
from dataloader.core.context import SampleContext, current
from dataloader.core.errors import add_note
from dataloader.core.generators import IsolatedRNG
from dataloader.core.passes import Pass, present_pass
from dataloader.core.ranks import Job
from dataloader.core.worker_info import is_thread, this_worker

END: Any = object()

# These modules hold what the frameworks' `get_worker_info` returns.
_WORKER_MODULES = ("torch.utils.data._utils.worker", "paddle.io.dataloader.worker")


def is_stream(dataset: Any) -> bool:
    # The frameworks' iterable datasets inherit a `__getitem__` that only raises.
    if any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__):
        return True
    return isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__")


def is_map_style(dataset: Any) -> bool:
    is_sized = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    return is_sized and not is_stream(dataset)


def is_function(source: Any) -> bool:
    has_samples = isinstance(source, Iterable) or is_map_style(source)
    return callable(source) and (isinstance(source, type) or not has_samples)


def _can_skip(source: Any) -> bool:
    """Whether looking a sample up gives what iterating would."""
    if isinstance(source, Sequence):
        return True
    return is_map_style(source) and not isinstance(source, Iterable | Mapping)


class SourceReader:
    """It opens the source for the first sample, and closes it when it is dropped."""

    _opened: Any = None

    def __init__(self, source: Any, name: str, epoch: int, seed: int) -> None:
        self.length = 0  # This is the source's length, once `read` has returned `END`.
        self._source = source
        self._name = name
        self._pass = Pass(epoch, seed, job=Job())
        self._context = SampleContext(seed)
        self._samples: Iterator[Any] | None = None
        modules = (vars(sys.modules[each]) for each in _WORKER_MODULES if each in sys.modules)
        self._worker_homes = [(home, home["_worker_info"]) for home in modules]
        self._is_first = True
        self._rng: IsolatedRNG | None = None

    def read(self, place: int) -> Any:
        """Return the sample at this place, which lies after the last one, or else `END`."""
        outer = current.context, present_pass.value, this_worker.is_hidden
        current.context = self._context
        present_pass.value = self._pass
        this_worker.is_hidden = True
        for home, _ in self._worker_homes:
            home["_worker_info"] = None
        try:
            if self._is_first:
                return self._read_first(place)
            if self._rng is None:
                return self._read(place)
            with self._rng:
                return self._read(place)
        except Exception as error:
            add_note(error, f"Raised at item {self._context.offset} of {self._name}.")
            raise
        finally:
            current.context, present_pass.value, this_worker.is_hidden = outer
            for home, info in self._worker_homes:
                home["_worker_info"] = info

    def __del__(self) -> None:
        if isinstance(self._opened, Iterator) and hasattr(self._opened, "close"):
            self._opened.close()

    def _read_first(self, place: int) -> Any:
        """Lending it the global generators costs time, so only a source that draws keeps them."""
        self._is_first = False
        # On a thread, they belong to the training loop.
        if type(self._source) in (list, tuple, range) or is_thread(this_worker.info):
            self._open()
            return self._read(place)
        rng = IsolatedRNG.seeded(self._context.seed(), None)
        before = rng.states
        with rng:
            self._open()
            sample = self._read(place if self._samples is None else 0)
        if not generators.same(before, rng.states):
            self._rng = rng
            if self._samples is None:
                self._context.seed_globals = self._seed_globals
        elif self._samples is None:
            return sample
        is_wanted = sample is END or (self._samples is not None and place == 0)
        return sample if is_wanted else self.read(place)

    @staticmethod
    def _seed_globals(seed: int) -> None:
        generators.seed_all(generators.global_generators(), seed)

    def _open(self) -> None:
        if is_function(self._source):
            self._source = self._opened = self._source()
        if isinstance(self._source, str | bytes) or self._source is None:
            raise TypeError(f"{self._name} must return an iterable, not {self._source!r:.80}")
        if not _can_skip(self._source):
            self._samples = iter(self._source)

    def _read(self, place: int) -> Any:
        context = self._context
        if self._samples is None:
            self.length = len(self._source)
            context.offset = place
            context.begin_sample(place)
            return self._source[place] if place < self.length else END
        while (sample := next(self._samples, END)) is not END:
            context.end_samples(1)
            if context.offset > place:
                return sample
            check_cancelled()
        self.length = context.offset
        return END
