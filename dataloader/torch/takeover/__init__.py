"""What `dataloader run` does to a process: it replaces torch's loader, and reports at exit."""

import os
from functools import partial
from typing import Any

import torch.utils.data as base

from dataloader._startup import COMPARE, QUIET, REPORT, WORKERS
from dataloader.core.options import RUN_CACHE
from dataloader.engine import loops
from dataloader.storage.cache.cache import Cache
from dataloader.torch import hooks
from dataloader.torch.loader import DataLoader
from dataloader.torch.takeover import foreign, stateful
from dataloader.torch.takeover.compare import Comparer
from dataloader.torch.takeover.report import RunReport
from dataloader.torch.takeover.worker_count import WorkerCount
from dataloader.workers import fusing


def take_over() -> None:
    for module in (base, base.dataloader):
        vars(module)["DataLoader"] = DataLoader
    fusing.fuses_without_workers = True
    foreign.watch_torchs_iterators()
    stateful.serve_torchdatas_workers()
    workers = os.environ.get(WORKERS)
    if os.environ.get(RUN_CACHE):
        loops.observers.append(partial(_keep_cache, {}))
    report = RunReport(
        is_quiet=bool(os.environ.get(QUIET)),
        file=os.environ.get(REPORT) or None,
        has_set_workers=bool(workers),
    )
    hooks.on_loader.append(report.note_loader)
    loops.observers.append(report.note_loop)
    if workers:
        hooks.before_loop.append(WorkerCount(workers, report.note_workers).before_loop)
    if os.environ.get(COMPARE):
        hooks.before_loop.append(Comparer(report).before_loop)


def _keep_cache(kept: dict[str, Cache], loader: loops.LoaderLoops, dataset: Any) -> None:
    """Some scripts make a new loader for each epoch, which finds the cache only if that lives."""
    if loader.cache.cache is not None:
        kept.setdefault(loader.cache.name, loader.cache.cache)
