"""When a worker process has lazy images and fused transforms, and when it does without."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from dataloader.core.dataset import Allocate
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Task
from dataloader.sampling.context import ImageCounts, SampleContext
from dataloader.workers.slots import BatchSlots

# After this many images in a row without any gain, fusing is off for `_REST` times as long.
_FRUITLESS_IMAGES = 64
_REST = 32


class WorkerFusing:
    """It lasts as long as the worker does. Make it after `worker_init_fn` has run."""

    def __init__(self, spec: WorkerSpec, abandon: Callable[[NDArray[Any]], None]) -> None:
        self._spec = spec
        # A user's `collate_fn` could keep the samples, or return them one by one.
        has_slots = spec.fuse and spec.collate_fn is None and not spec.iterable
        self._slots = BatchSlots(abandon) if has_slots else None
        spec.adapter.fuse_in_worker(spec)
        self._has_transformed, self._batches_without = False, 0
        self._fruitless: list[ImageCounts] = []
        self._rest = 0  # This counts down the batches until the next try.

    def begin_batch(self, task: Task, context: SampleContext, allocate: Allocate) -> None:
        if self._slots is not None:
            self._slots.begin(len(task.keys), allocate)
            context.slots = self._slots

    def end_batch(self, context: SampleContext) -> None:
        if self._slots is not None:
            self._slots.end()
        counts = context.watch.images
        if self._rest:
            self._go_on_resting(counts)
        elif self._spec.fuse and (counts or self._has_transformed):
            self._look_for_new_transforms(counts)
            self._rest_if_fruitless(counts)

    def search_again(self) -> None:
        """The training process has sent changes, among which may be new transforms."""
        self._rest, self._fruitless = 0, []
        self._switch(on=True)

    def _look_for_new_transforms(self, counts: ImageCounts) -> None:
        """The dataset may have made a new one. The search is repeated ever more rarely."""
        if counts.transformed:
            self._has_transformed, self._batches_without = True, 0
            return
        self._batches_without += 1
        if self._batches_without.bit_count() == 1:
            self._switch(on=True)

    def _rest_if_fruitless(self, counts: ImageCounts) -> None:
        """A lazy image costs some 40 us, which only a fused transform or a large job repays."""
        if counts.fused or counts.gains or not (counts.opened or counts.transformed):
            self._fruitless = []
            return
        self._fruitless.append(counts)
        images = sum(each.opened or each.transformed for each in self._fruitless)
        if len(self._fruitless) > 1 and images >= _FRUITLESS_IMAGES:
            self._rest = _REST * len(self._fruitless)
            self._switch(on=False)

    def _go_on_resting(self, counts: ImageCounts) -> None:
        # Nothing counts the images meanwhile, so `stats()` takes them to be like the last ones.
        last = self._fruitless[-1]
        counts.opened = counts.opened or last.opened
        counts.transformed = counts.transformed or last.transformed
        counts.note(last.obstacle or "too little is done to these images for any gain")
        self._rest -= 1
        if not self._rest:
            self._fruitless = []
            self._switch(on=True)

    def _switch(self, on: bool) -> None:
        spec = self._spec if on else replace(self._spec, fuse=False)
        spec.adapter.fuse_in_worker(spec)
