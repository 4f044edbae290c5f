"""Reading one source of a stream, so that every reader of it sees the same samples.

Several workers and ranks may each keep a part of a source, and a resumed run reads it again. So its
code runs as if it were alone. It is told of no worker, or it would keep only that worker's share.
And its random numbers follow from the source and the epoch, in case it shuffles or filters itself.
Lending it the global generators takes 0.2 ms, so it is read ahead while it has them.
"""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

from dataloader.core import generators
from dataloader.core.cancellation import check_cancelled
from dataloader.core.context import SampleContext, current
from dataloader.core.errors import add_note
from dataloader.core.generators import IsolatedRNG
from dataloader.core.passes import Pass, present_pass
from dataloader.core.ranks import Job
from dataloader.core.references import attributes
from dataloader.core.worker_info import is_thread, this_worker
from dataloader.sampling.clocks import HasClock
from dataloader.streams.dealing import Piece

END: Any = object()

_SECONDS_AHEAD = 0.005
_MOST_AHEAD = 1024
_IMMUTABLE = (str, bytes, int, float)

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


def is_table(source: Any) -> bool:
    """Whether iterating over it gives keys or columns, and no rows."""
    kind = type(source)
    is_arrows = kind.__name__ == "Table" and kind.__module__.startswith("pyarrow")
    return isinstance(source, Mapping) or kind.__name__ == "DataFrame" or is_arrows


def is_function(source: Any) -> bool:
    has_samples = isinstance(source, Iterable) or is_map_style(source)
    return callable(source) and (isinstance(source, type) or not has_samples)


def _can_skip(source: Any) -> bool:
    """Whether looking a sample up gives what iterating would."""
    if isinstance(source, Sequence):
        return True
    return is_map_style(source) and not isinstance(source, Iterable)


class SourceReader:
    """It opens the source for the first sample, and closes it when it is dropped."""

    _opened: Any = None

    def __init__(self, source: Any, piece: Piece, epoch: int, seed: int, are_held: bool) -> None:
        """If samples `are_held` together, as in a batch, the source cannot reuse one object."""
        self.length = 0  # This is the source's length, once `read` has returned `END`.
        self._source = source
        self._piece = piece
        self._name = f"sources[{piece.source}]"
        self._are_held = are_held
        self._pass = Pass(epoch, seed, job=Job())
        self._context = SampleContext(seed)
        self._is_open = False
        self._samples: Iterator[Any] | None = None  # A source that can skip has none.
        self._ahead: list[Any] = []  # These are the last samples that it has given.
        self._looked_up: dict[int, Any] = {}  # These go by their numbers in the piece.
        self._errors: list[Exception] = []  # One that has come after them waits here.
        self._has_ended = False
        modules = (vars(sys.modules[each]) for each in _WORKER_MODULES if each in sys.modules)
        self._worker_homes = [(home, home["_worker_info"]) for home in modules]
        # On a worker thread, the global generators belong to the training loop.
        is_lent = type(source) not in (list, tuple, range) and not is_thread(this_worker.info)
        self._rng = IsolatedRNG.seeded(self._context.seed(), None) if is_lent else None

    def read(self, number: int) -> Any:
        """Return the piece's sample of this number, which is after the last one, or else `END`."""
        if not self._is_open:
            self._run(self._open)
        if self._samples is None:
            return self._look_up(number)
        place = self._piece.place(number)
        while place >= self._context.offset:
            if self._errors:
                raise self._errors.pop()
            if self._has_ended:
                return END
            check_cancelled()
            self._read_on(place)
        return self._ahead[place - self._context.offset]

    def __del__(self) -> None:
        if isinstance(self._opened, Iterator) and hasattr(self._opened, "close"):
            self._opened.close()

    def _run(self, step: Callable[..., Any], *arguments: Any) -> Any:
        outer = current.context, present_pass.value, this_worker.is_hidden
        current.context = self._context
        present_pass.value = self._pass
        this_worker.is_hidden = True
        for home, _ in self._worker_homes:
            home["_worker_info"] = None
        try:
            if self._rng is None:
                return step(*arguments)
            with self._rng:
                return step(*arguments)
        except Exception as error:
            add_note(error, f"Raised at item {self._context.offset} of {self._name}.")
            raise
        finally:
            current.context, present_pass.value, this_worker.is_hidden = outer
            for home, info in self._worker_homes:
                home["_worker_info"] = info

    def _open(self) -> None:
        self._is_open = True
        source = self._source
        self._source = ()  # A loop that goes on after an error here must not meet it for ever.
        if is_function(source):
            source = self._opened = source()
        if isinstance(source, str | bytes) or source is None or is_table(source):
            found = f"a {type(source).__name__}" if is_table(source) else f"{source!r:.80}"
            raise TypeError(f"{self._name} must return an iterable of samples, not {found}")
        source = _in_epoch(source, self._pass.epoch)
        if _can_skip(source):
            self._source = source
            self._context.seed_globals = None if self._rng is None else _seed_globals
        else:
            self._samples = iter(source)

    def _read_on(self, place: int) -> None:
        self._ahead = []
        try:
            self._run(self._take_some, place)
        except Exception as error:
            self._errors.append(error)

    def _take_some(self, wanted: int) -> None:
        assert self._samples is not None
        deadline = perf_counter() + _SECONDS_AHEAD
        for sample in self._samples:
            self._ahead.append(sample)
            self._context.end_samples(1)
            if len(self._ahead) == _MOST_AHEAD or perf_counter() > deadline:
                return
            if self._context.offset > wanted and self._may_be_reused(sample):
                return
        self.length = self._context.offset
        self._has_ended = True

    def _may_be_reused(self, sample: Any) -> bool:
        return not self._are_held and type(sample) not in _IMMUTABLE

    def _look_up(self, number: int) -> Any:
        if self._rng is None:
            return self._run(self._item, number)
        if number not in self._looked_up:
            self._run(self._look_up_some, number)
        return self._looked_up.pop(number)

    def _look_up_some(self, first: int) -> None:
        deadline = perf_counter() + _SECONDS_AHEAD
        sample = self._item(first)
        self._looked_up = {first: sample}
        with suppress(Exception):  # A later sample fails again when it is wanted.
            for number in range(first + 1, first + _MOST_AHEAD):
                if sample is END or self._may_be_reused(sample) or perf_counter() > deadline:
                    return
                sample = self._item(number)
                self._looked_up[number] = sample

    def _item(self, number: int) -> Any:
        place = self._piece.place(number)
        self.length = len(self._source)
        self._context.offset = place
        self._context.begin_sample(place)
        return self._source[place] if place < self.length else END


def _seed_globals(seed: int) -> None:
    generators.seed_all(generators.global_generators(), seed)


def _in_epoch(source: Any, epoch: int) -> Any:
    """Tell a copy, since two readers may be in different epochs. Our own read it from the pass."""
    if isinstance(source, HasClock | Iterator) or not hasattr(type(source), "set_epoch"):
        return source
    twin = copy.copy(source)
    if "_epoch" in attributes(twin):  # Hugging Face keeps it in memory that all workers share.
        twin._epoch = 0
    twin.set_epoch(epoch)
    return twin
