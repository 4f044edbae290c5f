"""Loading some batches with torch's loader or with ours. It all runs in a copy of the process."""

import itertools
import os
import re
import textwrap
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import torch.utils.data as base

from dataloader.core.held import find_ahead
from dataloader.core.options import RUN_CACHE, LoaderOptions, set_extras
from dataloader.core.references import attributes
from dataloader.engine.config import length_of
from dataloader.torch import handover
from dataloader.torch.collate import default_collate, default_convert
from dataloader.torch.loader import TORCHS, DataLoader
from dataloader.torch.samplers import StockSampler
from dataloader.torch.takeover import stateful
from dataloader.torch.takeover.compare.prints import Print, prints_of

# These are seconds.
_RECORDING = 1.2
_WARMING_UP = 0.4
_TIMING = 1.5
_MOST_PRINTS = 200_000
_MOST_LETTERS = 300
_CACHE_BYTES = 2 << 30

_TORCHS_COLLATION = {default_collate: base.default_collate, default_convert: base.default_convert}
_COPIED_ARGUMENTS = (
    "collate_fn",
    "generator",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "worker_init_fn",
)
WITHOUT_WORKERS: dict[str, Any] = {
    "num_workers": 0,
    "multiprocessing_context": None,
    "persistent_workers": False,
    "prefetch_factor": None,
}


class Recording(NamedTuple):
    batches: list[list[Print]]
    keys: list[Any]  # These are each batch's, unless the dataset is a stream.
    ending: str  # This is empty unless the loop has ended, or raised an error.
    drawn_from: list[str]  # These are the dataset's generators that have moved in this process.


class Trial:
    """One of the two loaders, made from the attributes of the script's own."""

    def __init__(self, loader: Any, is_ours: bool, has_cache: bool = False, **changes: Any) -> None:
        self._loader = loader
        self._is_ours = is_ours
        self._has_cache = has_cache
        self._arguments = {name: getattr(loader, name) for name in _COPIED_ARGUMENTS} | changes
        self._is_stream = isinstance(loader.dataset, base.IterableDataset)
        self._turn = max(self._arguments["num_workers"], 1)  # Batches arrive in bursts of these.

    def record(self, like: Recording | None = None) -> Recording:
        """Take as many batches as `like` has, or else those of a second or so."""
        sampler = None if self._is_stream else self._loader._index_sampler
        if not self._is_ours:
            sampler = _with_torchs_classes(sampler)
        noting = None if like or sampler is None else _Noting(sampler)
        keys = like.keys if like else noting.keys if noting else []
        began = _states_of_generators(self._loader)
        batches: list[list[Print]] = []
        ending = ""
        wanted = _Wanted(like, self._turn)
        with closing(_batches_and_ending(self._make(noting or sampler))) as loop:
            for batch in loop:
                if type(batch) is _Ending:
                    ending = batch.words
                    break
                batches.append(prints_of(batch, self._size(keys, len(batches))))
                if wanted.is_enough(batches):
                    break
        now = _states_of_generators(self._loader)
        drawn_from = [path for path, state in now.items() if began.get(path) != state]
        return Recording(batches, keys[: len(batches)], ending, drawn_from)

    def time(self, keys: list[Any]) -> float:
        """Return the batches per second over these keys, again and again, once the workers run."""
        warm_up = len(keys) if self._has_cache else 1
        arrivals = [perf_counter()]
        start = 0  # This many batches do not count.
        with _loop_of(self._make(None if self._is_stream else _Cycle(keys))) as loop:
            for count, _ in enumerate(loop, 1):
                arrivals.append(perf_counter())
                if count % self._turn:
                    continue
                if start and arrivals[-1] - arrivals[start] >= _TIMING:
                    break
                is_warm = count >= warm_up and arrivals[-1] - arrivals[1] >= _WARMING_UP
                start = start or count * is_warm
        if len(arrivals) - 1 - start < self._turn:  # A short stream has ended.
            start = 0
        return (len(arrivals) - 1 - start) / (arrivals[-1] - arrivals[start])

    def _size(self, keys: list[Any], number: int) -> int | None:
        if self._is_stream:
            size: int | None = self._loader.batch_size
            return size
        has_keys = number < len(keys) and self._loader.batch_sampler is not None
        return (length_of(keys[number]) or None) if has_keys else None

    def _make(self, sampler: Any) -> Any:
        loader = self._loader
        arguments = self._arguments | self._order(sampler)
        options = LoaderOptions.of(loader)
        os.environ[RUN_CACHE] = ""
        # With a budget of its own, a cache is shared with no other loader.
        cache = {"cache": "memory", "cache_size": _CACHE_BYTES + os.getpid()}
        extras = cache if self._has_cache else {}
        torchdatas = next(filter(handover.is_torchdatas, type(loader).__mro__), None)
        if torchdatas is not None:
            stateful.is_serving = self._is_ours
            made = torchdatas(loader.dataset, **arguments)
            set_extras(made, **extras)
            return made
        if not self._is_ours:
            collate_fn = arguments["collate_fn"]
            theirs = (_TORCHS_COLLATION[each] for each in _TORCHS_COLLATION if each is collate_fn)
            arguments["collate_fn"] = next(theirs, collate_fn)
            return TORCHS(loader.dataset, **arguments)
        arguments |= extras
        backend = options.backend if options.num_workers else "auto"
        return DataLoader(loader.dataset, **arguments, backend=backend, fuse=options.fuse)

    def _order(self, sampler: Any) -> dict[str, Any]:
        loader = self._loader
        if self._is_stream:
            return {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
        if loader.batch_sampler is None:
            return {"sampler": sampler, "batch_size": None}
        return {"batch_sampler": sampler}


@contextmanager
def _loop_of(loader: Any) -> Iterator[Iterator[Any]]:
    loop = iter(loader)
    try:
        yield loop
    finally:
        if loader.num_workers:
            loop._shutdown_workers()


class _Ending(NamedTuple):
    words: str


def _batches_and_ending(loader: Any) -> Generator[Any, None, None]:
    """Only an error of the loader's counts as its ending, and none of the code that looks on."""
    try:
        with _loop_of(loader) as loop:
            for batch in loop:  # noqa: UP028 (`yield from` would close the loop's own iterator.)
                yield batch
    except Exception as error:
        yield _Ending(f"raises {type(error).__name__} ({_last_line(error)})")
    else:
        yield _Ending("ends")


def _last_line(error: Exception) -> str:
    """torch puts a worker's whole traceback into the message, which ours then escape."""
    line = re.split(r"\n|\\n", re.sub(r"(\s|\\n)+$", "", str(error)))[-1]
    return textwrap.shorten(line.rpartition(f"{type(error).__name__}: ")[2], _MOST_LETTERS)


class _Wanted:
    def __init__(self, like: Recording | None, turn: int) -> None:
        self._like = like
        self._least = max(turn, 2)
        self._deadline: float | None = None
        self._prints = 0

    def is_enough(self, batches: list[list[Print]]) -> bool:
        if self._like is not None:
            return len(batches) >= len(self._like.batches) + bool(self._like.ending)
        self._deadline = self._deadline or perf_counter() + _RECORDING
        self._prints += len(batches[-1])
        is_spent = perf_counter() > self._deadline or self._prints > _MOST_PRINTS
        return is_spent and len(batches) >= self._least


class _Noting:
    """Notes another sampler's keys. That draws its random numbers at the same moments as before."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._sampler = sampler
        self.keys: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        self.keys.clear()
        return map(self._note, self._sampler)

    def _note(self, keys: Any) -> Any:
        if isinstance(keys, Iterator):
            keys = list(keys)
        self.keys.append(keys[:] if type(keys) is list else keys)  # The dataset may change a list.
        return keys


class _Cycle:
    def __init__(self, keys: list[Any]) -> None:
        self._keys = keys

    def __iter__(self) -> Iterator[Any]:
        return (keys[:] if type(keys) is list else keys for keys in itertools.cycle(self._keys))


def _with_torchs_classes(sampler: Any) -> Any:
    """The script has asked for torch's samplers, and our loader has made its own namesakes."""
    state = attributes(sampler)
    for name in state.keys() & {"sampler", "batch_sampler"}:
        state[name] = _with_torchs_classes(state[name])
    kind = type(sampler)
    if kind.__module__ != StockSampler.__module__ or not hasattr(base, kind.__name__):
        return sampler
    if not getattr(sampler, "pad", True):  # torch's `DistributedSampler` always pads.
        return sampler
    theirs = object.__new__(getattr(base, kind.__name__))
    vars(theirs).update(state)
    return theirs


def _states_of_generators(loader: Any) -> dict[str, int]:
    found = find_ahead(loader.dataset, loader.collate_fn) or ()
    return {held.path: held.fingerprint() for held in found}
