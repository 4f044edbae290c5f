"""What is done to a finished batch in the training process, and with which random numbers."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from dataloader.core.context import SampleContext
from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.generators import fingerprint, global_generators, seed_all
from dataloader.core.held import Loan, find_generators
from dataloader.core.tasks import Result, Task
from dataloader.workers.collate import map_leaves


class BatchPostprocessor:
    """Applies `batch_transform`. A front's subclass adds its devices and tensor types."""

    has_work = True  # This says whether there is any work for `prepare`.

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


def postprocess(
    postprocessor: BatchPostprocessor, task: Task, result: Result, draws: SeededDraws | None
) -> Result:
    """Prepare a task's batch. With `draws`, the global generators are seeded for that."""
    assert result.report is not None
    start = perf_counter()
    try:
        with SampleContext(task.seed, task.seed_age, result.report.position) as context:
            context.begin_batch_step("batch_transform")
            if draws is None:
                batch = postprocessor.prepare(result.batch)
            else:
                batch = draws.run_seeded(postprocessor.prepare, result.batch, context.seed())
        if batch is None and result.batch is not None:
            raise TypeError("batch_transform must return the batch, but it returned None")
    except (StopIteration, SystemExit) as error:  # These would pass for a clean end.
        problem = DataLoaderError(f"batch_transform raised {type(error).__name__} on {task}")
        problem.__cause__ = error
        return Result(result.number, error=problem)
    except Exception as error:
        step = "batch_transform" if postprocessor.transform else "the copy to the device"
        add_note(error, f"Raised in {step}, on {task}.")
        return Result(result.number, error=error)
    result.report.stage_seconds["batch_transform"] = perf_counter() - start
    return result._replace(batch=batch)


def finish_in_step(postprocessor: BatchPostprocessor, batch: Any, seed: int) -> Any:
    """Do all the work on a batch in the calling thread, with random numbers from this seed."""
    postprocessor.note_loop()
    if postprocessor.transform is None:
        return postprocessor.hand_over(postprocessor.prepare(batch))
    with SampleContext(seed):
        draws = SeededDraws(postprocessor.transform)
        return postprocessor.hand_over(draws.run_seeded(postprocessor.prepare, batch, seed))
