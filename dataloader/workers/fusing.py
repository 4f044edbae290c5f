"""When a worker process has its front look for transforms to fuse."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from dataloader.core.dataset import Allocate
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Task
from dataloader.sampling.context import SampleContext
from dataloader.workers.slots import BatchSlots


class WorkerFusing:
    """It lasts as long as the worker does. Make it after `worker_init_fn` has run."""

    def __init__(self, spec: WorkerSpec, abandon: Callable[[NDArray[Any]], None]) -> None:
        self._spec = spec
        # A user's `collate_fn` could keep the samples, or return them one by one.
        has_slots = spec.fuse and spec.collate_fn is None and not spec.iterable
        self._slots = BatchSlots(abandon) if has_slots else None
        self._objection = spec.adapter.fuse_in_worker(spec)
        self._has_transformed, self._batches_without = False, 0

    def begin_batch(self, task: Task, context: SampleContext, allocate: Allocate) -> None:
        if self._slots is not None:
            self._slots.begin(len(task.keys), allocate)
            context.slots = self._slots

    def end_batch(self, context: SampleContext) -> None:
        if self._slots is not None:
            self._slots.end()
        counts = context.watch.images
        if self._objection is not None:
            counts.obstacle = self._objection.reason
        if counts.transformed:
            self._has_transformed, self._batches_without = True, 0
        elif self._spec.fuse and (counts.opened or self._has_transformed):
            # The dataset may have made a new transform. The search is repeated ever more rarely.
            self._batches_without += 1
            if self._batches_without.bit_count() == 1:
                self._objection = self._spec.adapter.fuse_in_worker(self._spec)
