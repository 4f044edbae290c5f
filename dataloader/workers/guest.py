"""Lazy images, fusing and the cache, around a batch that another library's worker loads.

That library keeps its order, its seeds, its errors and its states. So nothing else of our workers
applies here, and no sample has a `SampleContext`.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dataloader.core.batch_loader import Allocate
from dataloader.core.context import SampleContext
from dataloader.core.machine import allowed_cores
from dataloader.core.spec import WorkerSpec
from dataloader.core.tally import Tally, timing
from dataloader.core.tasks import Report, Task
from dataloader.fusion.cached.access import CacheAccess
from dataloader.workers.caching import caching
from dataloader.workers.fetch import count_listed
from dataloader.workers.fusing import WorkerFusing
from dataloader.workers.opencv import OpenCvStandIns
from dataloader.workers.process.heap import keep_freed_memory
from dataloader.workers.stacking import Stacking
from dataloader.workers.timing import StepTimer
from dataloader.workers.usage import UsageMeter, watch_inherited_memory


class Invitation(NamedTuple):
    """What one such worker is told."""

    spec: WorkerSpec
    has_process: bool
    is_forked: bool
    first_pass: float  # This many of its samples go through the dataset for the first time.
    timing_credit: float


class CountingCollation:
    """Only the collation sees how many samples a stream has given."""

    def __init__(self, collate_fn: Callable[[Any], Any], is_batched: bool) -> None:
        self._collate_fn = collate_fn
        self._is_batched = is_batched
        self.samples = 0

    def __call__(self, samples: Any) -> Any:
        self.samples = len(samples) if self._is_batched and isinstance(samples, list) else 1
        with timing("collate"):
            return self._collate_fn(samples)


class Guest:
    """It lasts as long as the worker does. Make it after `worker_init_fn` has run."""

    def __init__(self, invitation: Invitation, allocate: Allocate | None) -> None:
        """With `allocate`, the collation stacks into that memory."""
        spec = self._spec = invitation.spec
        assert spec.collate_fn is not None
        if invitation.has_process:
            keep_freed_memory()
        if invitation.is_forked:
            watch_inherited_memory()
        collate_fn = spec.collate_fn
        if allocate is not None:
            collate_fn = partial(Stacking().call, collate_fn, allocate=allocate)
        self.collate = CountingCollation(collate_fn, spec.batched)
        self.timer = StepTimer()
        self.timer.add_credit(invitation.timing_credit)
        self._fusing = WorkerFusing(spec, lambda batch: None, invitation.has_process)
        self._cache = None if spec.cache is None else CacheAccess(spec.cache, spec.iterable)
        self._opencv = OpenCvStandIns(spec)
        self._meter = UsageMeter()
        self._first_pass = invitation.first_pass
        self._is_first_batch = True

    def run(self, load: Callable[[Any], Any], keys: Any) -> tuple[Any, Report]:
        """`load` makes the batch of these keys, and ends with a call of `collate`."""
        self._meter.begin_batch()
        with Tally() as tally, ExitStack() as blocks:
            self._stand_in(blocks)
            with timing("dataset"):
                batch = load(keys)
        samples = self.collate.samples
        if self._spec.batched and not self._spec.iterable:
            samples = count_listed(keys) or samples
        self._first_pass -= samples
        is_first = self._is_first_batch
        self._is_first_batch = False
        return batch, Report(
            stage_seconds=tally.watch.read(),
            samples=samples,
            listed_samples=0 if self._spec.batched else count_listed(keys),
            cached_samples=tally.cached_samples,
            usage=self._meter.end_batch(),
            step_seconds=self.timer.take_seconds(),
            images=tally.images if tally.images.is_worth_reporting else None,
            cores=allowed_cores() if is_first else None,
            findings=self._fusing.new_findings(),
        )

    def _stand_in(self, blocks: ExitStack) -> None:
        if self._cache is not None:
            blocks.enter_context(caching(self._cache, self._first_pass > 0, runs_users_code=True))
        if self._cache is not None or self._fusing.is_on:
            blocks.enter_context(self._opencv.block())
        # With a `collate_fn` there are no slots, so these arguments go unused.
        context = SampleContext(seed=0)
        self._fusing.begin_batch(Task((), seed=0, seed_age=0, position=0), context, np.empty)
        blocks.callback(self._fusing.end_batch, context)
