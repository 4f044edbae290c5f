"""Timing the loops that torch's own iterators serve, or those that derive from them.

Any loader may make such an iterator, in any method. So they are watched at their base class.
"""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch.utils.data as base

from dataloader.core.compiling import uncompiled
from dataloader.core.options import LoaderOptions
from dataloader.core.tasks import Report
from dataloader.engine.base import loops_of
from dataloader.engine.config import length_of
from dataloader.stats.collector import Circumstances, StatsCollector
from dataloader.torch import handover
from dataloader.workers.transport.parcels import Receiver

_LOOP = "_dataloader_loop"  # An iterator holds its `_Loop` under this name.


class Inbox:
    """The reports of batches that we have had a hand in. Their `collate_fn` carries this."""

    def __init__(self, options: LoaderOptions) -> None:
        self.options = options
        # The reports of a loop that was left must not pile up.
        self.reports: deque[Report] = deque(maxlen=2 * options.tasks_ahead + 1)
        self.receivers: list[Receiver] = []  # Each worker has one, if they send parcels.


class _Loop:
    def __init__(self, iterator: Any, loader: Any) -> None:
        self._began = perf_counter()
        self._loops = loops_of(loader)
        inbox = getattr(iterator._collate_fn, "inbox", None)
        self._inbox = inbox if isinstance(inbox, Inbox) else None
        is_stream = iterator._dataset_kind == base._DatasetKind.Iterable
        circumstances = Circumstances(
            length=0 if is_stream else length_of(loader.dataset),
            is_batched=iterator._auto_collation and self._inbox is not None,
            is_stream=is_stream,
            is_foreign=True,
            is_sped_up=self._inbox is not None,
        )
        options = replace(
            LoaderOptions(fuse=False) if self._inbox is None else self._inbox.options,
            backend="process" if iterator._num_workers else "inline",
            num_workers=iterator._num_workers,
            persistent=bool(iterator._persistent_workers),
        )
        route = handover.route(loader, handover.find_reason(loader) or "it makes its own iterator")
        self._collector = StatsCollector(options, route, circumstances, self._loops.timing)
        self._loops.note_loop(self._collector, route, loader.dataset)

    def count(self, asked: float) -> None:
        report = Report(stage_seconds={}, samples=1)
        if self._inbox is not None and self._inbox.reports:
            report = self._inbox.reports.popleft()
            self._loops.cache.first_pass_left -= report.samples
        if report.findings is not None:
            self._loops.lessons.add(report.findings)
        self._collector.add(report, asked if self._collector.batches else self._began)


def watch_torchs_iterators() -> None:
    kind = base.dataloader._BaseDataLoaderIter
    for name, ours in (("__init__", _begin), ("_reset", _begin_again), ("__next__", _next)):
        original = vars(kind)[name]
        setattr(kind, name, _method(original, ours))


def _method(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return ours(original, *args, **kwargs)

    return uncompiled(method)


def _begin(original: Callable[..., None], iterator: Any, loader: Any) -> None:
    original(iterator, loader)
    vars(iterator)[_LOOP] = _Loop(iterator, loader)


def _begin_again(
    original: Callable[..., None], iterator: Any, loader: Any, first_iter: bool = False
) -> None:
    original(iterator, loader, first_iter)
    if not first_iter:
        vars(iterator)[_LOOP] = _Loop(iterator, loader)


def _next(original: Callable[[Any], Any], iterator: Any) -> Any:
    asked = perf_counter()
    batch = original(iterator)
    loop = vars(iterator).get(_LOOP)
    if loop is not None:
        loop.count(asked)
    return batch
