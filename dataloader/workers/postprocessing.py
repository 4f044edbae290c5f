"""What is done to a finished batch in the training process, and with which random numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dataloader.core.context import SampleContext
from dataloader.core.generators import fingerprint, global_generators, seed_all
from dataloader.core.held import Loan, find_generators
from dataloader.workers.collate import map_leaves


class BatchPostprocessor:
    """Applies `batch_transform`. A front's subclass adds its devices and tensor types."""

    needs_thread = True  # This says whether there is any work for `prepare`.

    def __init__(self, transform: Callable[[Any], Any] | None) -> None:
        self.transform = transform

    def set_up_thread(self) -> None:
        """This is called on the thread, before its first batch."""

    def note_loop(self) -> None:
        """This is called on the loop's thread, before it may load a batch."""

    def snapshot(self, batch: Any) -> Any:
        """Copy what the user's code may refill while `prepare` still reads it."""
        return map_leaves(self._copy_leaf, batch, keep_tuples=True)

    def prepare(self, batch: Any) -> Any:
        """Do the work that can run on another thread, ahead of the loop."""
        return batch if self.transform is None else self.transform(batch)

    def hand_over(self, batch: Any) -> Any:
        """Do the work that must run on the loop's own thread."""
        return batch

    def _copy_leaf(self, value: Any) -> Any:
        return value.copy(order="K") if isinstance(value, np.ndarray) else NotImplemented


class SeededDraws:
    """With `seed`, decides which calls of `batch_transform` get seeded generators.

    The training step may draw from those too, so such a call runs only while the loop waits for it.
    A function that is not seen to draw runs ahead, and is tried again at growing intervals.
    """

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self._held = find_generators(transform)
        self.loan = Loan()
        self.calls_ahead = 0  # This many may run ahead before the next seeded one.
        self.missed_some = False
        self._interval = 0
        self._has_drawn = self._has_run_ahead = False

    def run_ahead(self) -> None:
        self.calls_ahead = self.calls_ahead - 1
        self._has_run_ahead = True

    def run_seeded(self, prepare: Callable[[Any], Any], batch: Any, seed: int) -> Any:
        shared = global_generators()
        watched = [*shared.values(), *(held.generator for held in self._held)]
        try:
            for name, generator in shared.items():
                self.loan.take(generator)
                seed_all({name: generator}, seed)
            self.loan.seed(self._held, lambda: seed)
            before = None if self._has_drawn else list(map(fingerprint, watched))
            batch = prepare(batch)
            if before is not None and before == list(map(fingerprint, watched)):
                self.calls_ahead = self._interval
                self._interval = 4 * self._interval or 4
            elif before is not None:
                self._has_drawn = True
                self.missed_some = self._has_run_ahead
        finally:
            self.loan.give_back()
        return batch


def finish_in_step(postprocessor: BatchPostprocessor, batch: Any, seed: int) -> Any:
    """Do all the work on a batch in the calling thread, with random numbers from this seed."""
    postprocessor.note_loop()
    if postprocessor.transform is None:
        return postprocessor.hand_over(postprocessor.prepare(batch))
    with SampleContext(seed):
        draws = SeededDraws(postprocessor.transform)
        return postprocessor.hand_over(draws.run_seeded(postprocessor.prepare, batch, seed))
