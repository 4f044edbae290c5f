"""What `dataloader run` does to a process: it replaces torch's loader, and reports at exit."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from textwrap import indent
from typing import NamedTuple

import torch.utils.data as base

from dataloader._startup import QUIET
from dataloader.core.errors import escaped
from dataloader.core.options import RUN_CACHE
from dataloader.core.ranks import process_rank, process_world_size
from dataloader.core.worker_info import get_worker_info
from dataloader.engine import loops
from dataloader.engine.config import LoaderConfig
from dataloader.stats.collector import StatsCollector
from dataloader.stats.report import summarize
from dataloader.storage.cache.cache import Cache
from dataloader.torch.loader import DataLoader
from dataloader.workers import fusing

_MOST_REPORTED = 50  # Some programs make a loader for each step.


def take_over() -> None:
    for module in (base, base.dataloader):
        vars(module)["DataLoader"] = DataLoader
    fusing.fuses_without_workers = True
    if os.environ.get(RUN_CACHE):
        loops.observers.append(partial(_keep_cache, {}))
    if not os.environ.get(QUIET):
        loops.observers.append(_Report().note)


def _keep_cache(kept: dict[str, Cache], loader: loops.LoaderLoops, config: LoaderConfig) -> None:
    """Some scripts make a new loader for each epoch, which finds the cache only if that lives."""
    if loader.cache.cache is not None:
        kept.setdefault(loader.cache.name, loader.cache.cache)


class _Loop(NamedTuple):
    title: str
    totals: StatsCollector
    remedies: Mapping[str, str]


class _Report:
    """The totals of each loader's latest loop. The loaders themselves are free to go."""

    def __init__(self) -> None:
        self._pid = 0

    def note(self, loader: loops.LoaderLoops, config: LoaderConfig) -> None:
        if get_worker_info() is not None or loader.collector is None:
            return
        if self._pid != os.getpid():
            self._begin()
        with self._lock:
            if loader not in self._numbers:
                self._numbers[loader] = next(self._count)
            number = self._numbers[loader]
            if number not in self._loops and len(self._loops) == _MOST_REPORTED:
                del self._loops[min(self._loops, key=lambda n: self._loops[n].totals.samples)]
                self._left_out += 1
            # The process group may be gone by the exit.
            rank = f"rank {process_rank()}, " if process_world_size() > 1 else ""
            name = escaped(type(config.spec.dataset).__name__)
            title = f"{rank}loader {number} ({name})"
            self._loops[number] = _Loop(title, loader.collector, loader.remedies)

    def _begin(self) -> None:
        """A forked rank starts a report of its own."""
        self._lock = threading.Lock()
        self._count = itertools.count(1)
        self._left_out = 0
        self._numbers: weakref.WeakKeyDictionary[loops.LoaderLoops, int] = (
            weakref.WeakKeyDictionary()
        )
        self._loops: dict[int, _Loop] = {}
        self._pid = os.getpid()
        Finalize(None, self._print, exitpriority=0)  # Unlike `atexit`, this runs in forked ranks.

    def _print(self) -> None:
        parts = [
            f"dataloader: {title}\n{indent(str(summarize(totals, remedies)), '  ')}\n"
            for _, (title, totals, remedies) in sorted(self._loops.items())
        ]
        if self._left_out:
            parts.append(f"dataloader: {self._left_out:,} loops with fewer samples are left out\n")
        with suppress(OSError, ValueError, AttributeError):  # The program may have closed it.
            sys.stderr.write("".join(parts))  # In one write, so that the ranks' lines do not mix.
            sys.stderr.flush()
