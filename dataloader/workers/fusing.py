"""When a worker has lazy images and fused transforms, and when it does without."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from dataloader.core.batch_loader import Allocate
from dataloader.core.context import SampleContext
from dataloader.core.image_counts import ImageCounts
from dataloader.core.lessons import Findings
from dataloader.core.spec import WorkerSpec
from dataloader.core.switch import set_for_process, set_for_thread
from dataloader.core.tally import image_counts
from dataloader.core.tasks import Task
from dataloader.core.trials import accept_outcomes, take_new_outcomes
from dataloader.fusion.fuser import Fuser
from dataloader.fusion.lazy import plugin
from dataloader.fusion.lazy.grafting import graft
from dataloader.fusion.patience import Patience
from dataloader.fusion.slots import BatchSlots
from dataloader.translators.search import find_transforms
from dataloader.workers import stand_ins

# After this many images in a row without any gain, fusing is off for `_REST` times as many.
_FRUITLESS_IMAGES = 64
_REST = 32

fuses_without_workers = False  # `dataloader run` sets this, since it asks for stand-ins.


class WorkerFusing:
    """It lasts as long as the worker does. Make it after `worker_init_fn` has run.

    Without a process to itself, it acts only while a batch loads, and only for that thread.
    """

    def __init__(
        self, spec: WorkerSpec, abandon: Callable[[NDArray[Any]], None], has_process: bool
    ) -> None:
        self.has_process = has_process
        self._spec = spec
        # A user's `collate_fn` could keep the samples, or return them one by one.
        has_slots = spec.fuse and spec.collate_fn is None and not spec.iterable
        known = spec.lessons.findings
        if has_process:
            accept_outcomes(known.outcomes)
        self._slots = BatchSlots(abandon, known.slots) if has_slots else None
        self._batches = 0
        self._for_thread = ExitStack()
        self._fusers: WeakKeyDictionary[Any, Fuser] | None = None
        self._modules = 0  # The program had imported this many when stand-ins were last installed.
        self._has_transformed = False
        self._batches_without = 0
        self._last_fruitless = ImageCounts()
        self.search_again()

    @property
    def is_on(self) -> bool:
        return self._fusers is not None

    def search_again(self) -> None:
        """The training process may have sent changes, among which are new transforms."""
        self._patience = Patience(_FRUITLESS_IMAGES, _REST)
        if self._spec.fuse:
            self._switch_on()
        else:  # It may have been forked from another worker.
            self._use(None)

    def begin_batch(self, task: Task, context: SampleContext, allocate: Allocate) -> None:
        if self._fusers is not None and self._modules != len(sys.modules):
            self._install()  # A sample may have imported a library.
        if self._slots is not None:
            self._slots.begin(context, len(task.keys), allocate)
        if not self.has_process:
            self._for_thread.enter_context(set_for_thread(self._fusers))

    def new_findings(self) -> Findings | None:
        """Call this after each batch. It looks ever more rarely, since most comes at the start."""
        self._batches += 1
        if not self.has_process or self._batches.bit_count() != 1:
            return None
        slots = frozenset() if self._slots is None else self._slots.worthwhile
        outcomes = take_new_outcomes()
        is_new = outcomes or slots != self._spec.lessons.findings.slots
        return Findings(outcomes, slots) if is_new else None

    def end_batch(self, context: SampleContext) -> None:
        if not self.has_process:
            self._for_thread.close()
        if self._slots is not None:
            self._slots.end(context)
        counts = image_counts()
        if self._patience.is_resting:
            self._go_on_resting(counts)
        elif self._spec.fuse and (self._has_transformed or counts):
            self._look_for_new_transforms(counts)
            self._rest_if_fruitless(counts)

    def _look_for_new_transforms(self, counts: ImageCounts) -> None:
        """The dataset may have made a new one. The search is repeated ever more rarely."""
        if counts.transformed:
            self._has_transformed = True
            self._batches_without = 0
            return
        self._batches_without += 1
        if self._batches_without.bit_count() == 1:
            self._switch_on()

    def _rest_if_fruitless(self, counts: ImageCounts) -> None:
        """A lazy image costs some 40 us, which only a fused transform or a large job repays."""
        images = counts.opened or counts.transformed
        if counts.fused or counts.gains or not images:
            self._patience.gain()
            return
        self._last_fruitless = counts
        self._patience.lose(images)
        if self._patience.is_resting:
            self._use(None)

    def _go_on_resting(self, counts: ImageCounts) -> None:
        # Nothing counts the images meanwhile, so they are taken to be like the last ones.
        last = self._last_fruitless
        counts.opened = counts.opened or last.opened
        counts.transformed = counts.transformed or last.transformed
        counts.note(last.obstacle or "too little is done to these images for any gain")
        self._patience.rest(last.opened or last.transformed)
        if not self._patience.is_resting:
            self._switch_on()

    def _switch_on(self) -> None:
        fusers = self._fusers or WeakKeyDictionary()
        for transform, translator in find_transforms(self._spec.dataset, self._spec.collate_fn):
            if transform not in fusers:
                fusers[transform] = Fuser(translator)
            stand_ins.call_of(type(transform)).install()
        self._use(fusers)

    def _use(self, fusers: "WeakKeyDictionary[Any, Fuser] | None") -> None:
        self._fusers = fusers
        if self.has_process:
            set_for_process(fusers)

    def _install(self) -> None:
        for row in stand_ins.FOR_LAZY_IMAGES:
            row.install()
        for any_row in (*(stand_ins.FOR_SPEED if graft() else ()), *stand_ins.of_libraries()):
            any_row.install()
        stand_ins.install_for_operators()
        plugin.plug_in()
        self._modules = len(sys.modules)
