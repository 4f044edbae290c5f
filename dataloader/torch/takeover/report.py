"""What `dataloader run` says of each loader: early if it lacks workers, and at exit."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

from dataloader.core.errors import escaped
from dataloader.core.imports import is_library_module
from dataloader.core.ranks import process_rank, process_world_size
from dataloader.core.worker_info import get_worker_info
from dataloader.engine.base import loops_of
from dataloader.engine.loops import LoaderLoops
from dataloader.stats import report_file
from dataloader.stats.collector import StatsCollector
from dataloader.stats.summary import advise_on_workers, summarize, verdict
from dataloader.torch.takeover.compare.outcome import Comparison

_MOST_REPORTED = 50  # Some programs make a loader for each step.
_EARLY_SECONDS = 2.0  # A loop without workers is told once it has waited this long,
_EARLY_SHARE = 0.1  # if that is this share of its time.


@dataclass
class _Entry:
    """One loader's figures. The loader itself is free to go."""

    number: int
    dataset: str
    rank: int
    title: str
    latest: StatsCollector | None = None
    shown: StatsCollector | None = None  # An earlier loop is kept in case the latest is a glance.
    cache_remedy: str | None = None
    comparison: Comparison | None = None
    about_workers: str = "--workers has left this loader alone, since it makes its own iterator."
    # These add up the loops before the latest.
    loops: int = 0
    seconds: float = 0.0
    waited: float = 0.0

    def begin_loop(self, totals: StatsCollector) -> None:
        self.shown = self.telling_loop()
        self.loops, self.seconds, self.waited = self.in_all()
        self.latest = totals

    def telling_loop(self) -> StatsCollector | None:
        if self.latest is None or self.shown is None:
            return self.latest
        return self.latest if self.latest.batches >= min(self.shown.batches, 3) else self.shown

    def in_all(self) -> tuple[int, float, float]:
        latest = self.latest
        if latest is None or not latest.batches:
            return self.loops, self.seconds, self.waited
        return self.loops + 1, self.seconds + latest.elapsed, self.waited + latest.waited_in_all

    @property
    def samples(self) -> int:
        loop = self.telling_loop()
        return 0 if loop is None else loop.samples


class RunReport:
    def __init__(self, is_quiet: bool, file: str | None, has_set_workers: bool) -> None:
        self._is_quiet = is_quiet
        self._file = file
        self._has_set_workers = has_set_workers
        self._pid = 0

    def note_loader(self, loader: Any) -> None:
        """A subclass with an `__iter__` of its own may never come our way again."""
        home = next(kind for kind in type(loader).__mro__ if "__iter__" in vars(kind))
        if get_worker_info() is None and not is_library_module(home.__module__):
            self._begin()
            with self._lock:
                self._own_iters.add(type(loader).__name__)
                self._kinds[loops_of(loader)] = type(loader).__name__

    def note_loop(self, loops: LoaderLoops, dataset: Any) -> None:
        totals = loops.collector
        if get_worker_info() is not None or totals is None:
            return
        entry = self._entry_of(loops, dataset)
        with self._lock:
            entry.begin_loop(totals)
            entry.cache_remedy = loops.cache_remedy
            self._seen.add(self._kinds.get(loops))
        lacks_workers = not totals.options.num_workers and totals.circumstances.is_sped_up
        if lacks_workers and not (self._is_quiet or self._has_set_workers or self._has_told_early):
            totals.on_batch = partial(self._tell_early, weakref.ref(entry))

    def note_workers(self, loader: Any, words: str) -> None:
        self._entry_of(loops_of(loader), loader.dataset).about_workers = words

    def note_start(self, loader: Any) -> None:
        title = self._entry_of(loops_of(loader), loader.dataset).title
        _tell(f"dataloader: comparing {title} with torch's, which takes some seconds\n")

    def note_comparison(self, loader: Any, comparison: Comparison) -> None:
        entry = self._entry_of(loops_of(loader), loader.dataset)
        entry.comparison = comparison
        _tell(_block(entry.title, comparison.lines()))

    def _entry_of(self, loops: LoaderLoops, dataset: Any) -> _Entry:
        self._begin()
        with self._lock:
            if loops not in self._numbers:
                self._numbers[loops] = next(self._count)
            number = self._numbers[loops]
            if number not in self._entries:
                if len(self._entries) == _MOST_REPORTED:
                    del self._entries[min(self._entries.values(), key=_weight).number]
                    self._left_out += 1
                self._entries[number] = _new_entry(number, dataset)
            return self._entries[number]

    def _begin(self) -> None:
        """A forked rank starts a report of its own."""
        if self._pid == os.getpid():
            return
        self._lock = threading.RLock()
        self._count = itertools.count(1)
        self._left_out = 0
        self._has_told_early = False
        self._numbers: weakref.WeakKeyDictionary[LoaderLoops, int] = weakref.WeakKeyDictionary()
        self._entries: dict[int, _Entry] = {}
        # These are about the classes that have an `__iter__` of their own, and go by their names.
        self._kinds: weakref.WeakKeyDictionary[LoaderLoops, str] = weakref.WeakKeyDictionary()
        self._own_iters: set[str] = set()
        self._seen: set[str | None] = set()
        self._pid = os.getpid()
        Finalize(None, self._finish, exitpriority=0)  # Unlike `atexit`, this runs in forked ranks.

    def _tell_early(self, reference: "weakref.ref[_Entry]", totals: StatsCollector) -> None:
        entry = reference()
        if entry is None or self._has_told_early:
            totals.on_batch = None
            return
        _, seconds, waited = entry.in_all()
        if totals.batches < 3 or waited < max(_EARLY_SECONDS, _EARLY_SHARE * seconds):
            return
        if totals.core_watch.use() is None:  # This loop has yet to show whether cores are idle.
            return
        self._has_told_early = True
        advice = advise_on_workers(totals) or summarize(totals, entry.cache_remedy).advice
        _tell(_block(f"{entry.title} has no workers", [verdict(waited, seconds), advice]))

    def _finish(self) -> None:
        entries = [entry for _, entry in sorted(self._entries.items())]
        if not self._is_quiet:
            _tell("".join(self._parts(entries)))
        if self._file is not None and entries:
            try:
                report_file.add(self._file, list(map(_as_dict, entries)))
            except (OSError, ValueError, LookupError, TypeError) as error:
                _tell(f"dataloader: cannot add to {escaped(self._file)}: {escaped(str(error))}\n")

    def _parts(self, entries: list[_Entry]) -> Iterator[str]:
        for entry in entries:
            yield _block(entry.title, self._lines(entry))
        if self._left_out:
            yield f"dataloader: {self._left_out:,} loops with fewer samples are left out\n"
        for name in sorted(self._own_iters - self._seen):
            yield (
                f"dataloader: {escaped(name)} has an __iter__ of its own, and no loop of it "
                "reached this library, so it was not sped up\n"
            )

    def _lines(self, entry: _Entry) -> Iterator[str]:
        totals = entry.telling_loop()
        if totals is not None:
            yield from str(summarize(totals, entry.cache_remedy)).splitlines()
            loops, seconds, waited = entry.in_all()
            if loops > 1:
                yield f"in all {loops:,} loops: waited {waited:,.2f} s of {seconds:,.2f} s"
            if self._has_set_workers:
                yield entry.about_workers
        if entry.comparison is not None:
            yield from entry.comparison.lines()


def _new_entry(number: int, dataset: Any) -> _Entry:
    """The process group may be gone by the exit."""
    name = type(dataset).__name__
    rank = process_rank()
    lead = f"rank {rank}, " if process_world_size() > 1 else ""
    return _Entry(number, name, rank, title=f"{lead}loader {number} ({escaped(name)})")


def _weight(entry: _Entry) -> tuple[bool, int]:
    return entry.comparison is not None, entry.samples


def _as_dict(entry: _Entry) -> dict[str, Any]:
    totals = entry.telling_loop()
    loops, seconds, waited = entry.in_all()
    return {
        "rank": entry.rank,
        "loader": entry.number,
        "dataset": entry.dataset,
        "is_sped_up": totals is not None and totals.circumstances.is_sped_up,
        "loops": loops,
        "seconds": seconds,
        "waited_seconds": waited,
        "stats": totals and summarize(totals, entry.cache_remedy).to_dict(),
        "comparison": entry.comparison and entry.comparison.to_dict(),
    }


def _block(title: str, lines: Iterable[str]) -> str:
    return "".join([f"dataloader: {title}\n", *(f"  {line}\n" for line in lines)])


def _tell(text: str) -> None:
    with suppress(OSError, ValueError, AttributeError):  # The program may have closed it.
        sys.stderr.write(text)  # In one write, so that the ranks' lines do not mix.
        sys.stderr.flush()
