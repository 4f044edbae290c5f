"""A thread between the workers and the loop, for `batch_transform` and copies to a device."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from math import inf
from queue import SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np

from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.options import STAGED_BATCHES, LoaderOptions
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Result, Task
from dataloader.sampling.context import SampleContext
from dataloader.sampling.generators import fingerprint, global_generators, seed_all
from dataloader.sampling.held import Loan, find_generators
from dataloader.workers.collate import map_leaves
from dataloader.workers.protocol import Session, Stopped
from dataloader.workers.thread import (
    MailboxSession,
    SessionHandle,
    WorkerThread,
    format_stack,
)

_DRAWS_RARELY = (
    "batch_transform draws random numbers for only some batches, so seed= cannot make them repeat. "
    "Draw from dataloader.rng() instead"
)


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


class _StageHandle(SessionHandle):
    """This holds none of the user's objects, and nor does its thread between two batches."""

    def __init__(self, session: "StagedSession") -> None:
        super().__init__(None, session)
        self.tickets: SimpleQueue[int | None] = SimpleQueue()
        self.thread = WorkerThread(target=self._serve, name="dataloader-stage", daemon=True)
        self._session = weakref.ref(session)

    def signal(self, deadline: float) -> None:
        super().signal(deadline)
        self.tickets.put(None)

    def wait(self, latest: float = inf) -> None:
        if self.thread.ident not in (None, threading.get_ident()):
            self.thread.join_with_inner_loops(min(self.deadline, latest))

    def _serve(self) -> None:
        while (number := self.tickets.get()) is not None and self._pass_on(number):
            pass

    def _pass_on(self, number: int) -> bool:
        session = self._session()
        return session is not None and not self.cancelled and session.pass_on(number)


class _SeededDraws:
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
        self.calls_ahead, self._has_run_ahead = self.calls_ahead - 1, True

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
                self.calls_ahead, self._interval = self._interval, 4 * self._interval or 4
            elif before is not None:
                self._has_drawn, self.missed_some = True, self._has_run_ahead
        finally:
            self.loan.give_back()
        return batch


def finish_in_step(postprocessor: BatchPostprocessor, batch: Any, seed: int) -> Any:
    """Do all the work on a batch in the calling thread, with random numbers from this seed."""
    postprocessor.note_loop()
    if postprocessor.transform is None:
        return postprocessor.hand_over(postprocessor.prepare(batch))
    with SampleContext(Task(None, seed, 0, 0), lambda: False):
        draws = _SeededDraws(postprocessor.transform)
        return postprocessor.hand_over(draws.run_seeded(postprocessor.prepare, batch, seed))


class StagedSession(MailboxSession):
    """Another session's results, finished in the order of their delivery.

    The loop still draws the keys, and loads too if there are no workers. So no draw from a global
    generator moves to a moment that depends on timing.
    """

    def __init__(
        self,
        inner: Session,
        spec: WorkerSpec,
        postprocessor: BatchPostprocessor,
        options: LoaderOptions,
    ) -> None:
        super().__init__(spec)
        self.stop: _StageHandle = _StageHandle(self)
        self._inner, self._postprocessor, self._options = inner, postprocessor, options
        # Without workers, `collate_fn` may refill its arrays while the thread reads them.
        self._borrowed = spec.collate_fn is not None and not options.num_workers
        self._tasks: dict[int, Task] = {}
        self._arrived: dict[int, Result] = {}
        self._queued: deque[int] = deque()
        self._room = STAGED_BATCHES  # Finished batches may take a device's memory.
        self._busy = self._is_set_up = False
        transform = None if options.seed is None else postprocessor.transform
        self._draws = None if transform is None else _SeededDraws(transform)
        self._in_step = False  # If so, the one batch under way is finished while the loop waits.

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._tasks[number] = task
        self._inner.submit(worker, number, task)
        self._queued.append(number)
        if self._options.num_workers:
            self._admit()

    def receive(self, timeout: float | None) -> Result | None:
        self._postprocessor.note_loop()
        self._admit(loop_waits=True)
        try:
            result = super().receive(timeout)
        finally:
            if self._draws is not None:  # After a timeout or Ctrl-C, the loop waits no more.
                self._draws.loan.give_back()
        try:
            if result is not None:
                self._room, self._in_step = self._room + 1, False
                if self._draws is not None and self._draws.missed_some:
                    self._draws.missed_some = False
                    result = Result(result.number, error=DataLoaderError(_DRAWS_RARELY))
                if self._options.num_workers or (self._draws and result.error is None):
                    self._admit()
            return result
        finally:
            del result  # An error's traceback reaches this frame, and would keep it.

    def describe(self, worker: int) -> str:
        if self._busy:
            stack = format_stack(self.stop.thread)
            return f"The worker is done, but batch_transform is not. {stack}"
        return self._inner.describe(worker)

    def pass_on(self, number: int) -> bool:
        """Finish one result on the thread. An error ends the thread, as it ends the session."""
        try:
            if not self._is_set_up:
                self._is_set_up = True
                self._postprocessor.set_up_thread()
            result = self._await(number)
            if result.report is not None and not (result.skipped or result.ended):
                result = self._prepare(result)
        except Stopped:
            self.mailbox.put(None)
            return False
        except BaseException as error:
            result = Result(number, error=error, urgent=True)
        try:
            del self._tasks[result.number]
            self.mailbox.put(result)
            return result.error is None
        finally:
            del result  # An error's traceback reaches this frame, and would keep it.

    def _admit(self, loop_waits: bool = False) -> None:
        while self._room and self._queued and not self._in_step:
            if (draws := self._draws) is not None:
                is_idle = self._room == STAGED_BATCHES
                # Without workers, the loop seeds the global generators for the samples it loads.
                if draws.calls_ahead and (is_idle or self._options.num_workers):
                    draws.run_ahead()
                elif is_idle and loop_waits:
                    self._in_step = True
                else:
                    return
            if not self._options.num_workers:
                self._collect()
            if self.stop.thread.ident is None:
                self.stop.thread.start()
            self._room -= 1
            self.stop.tickets.put(self._queued.popleft())

    def _collect(self) -> int:
        result = self._inner.receive(None)
        assert result is not None
        try:
            if self._borrowed:
                result = result._replace(batch=self._postprocessor.snapshot(result.batch))
            self._arrived[result.number] = result
            return result.number
        finally:
            del result

    def _await(self, number: int) -> Result:
        while number not in self._arrived or not self._options.in_order:
            latest = self._collect()
            if self._arrived[latest].urgent or not self._options.in_order:
                return self._arrived.pop(latest)
        return self._arrived.pop(number)

    def _prepare(self, result: Result) -> Result:
        assert result.report is not None
        task, start, self._busy = self._tasks[result.number], perf_counter(), True
        try:
            with SampleContext(task, self.stop.is_over) as context:
                context.position = result.report.position
                context.begin_batch_step("batch_transform")
                prepare = self._postprocessor.prepare
                if self._draws is not None and self._in_step:
                    batch = self._draws.run_seeded(prepare, result.batch, context.seed())
                else:
                    batch = prepare(result.batch)
            if batch is None and result.batch is not None:
                raise TypeError("batch_transform must return the batch, but it returned None")
        except (StopIteration, SystemExit) as error:  # These would pass for a clean end.
            problem = DataLoaderError(f"batch_transform raised {type(error).__name__} on {task}")
            problem.__cause__ = error
            return Result(result.number, error=problem)
        except Exception as error:
            step = "batch_transform" if self._postprocessor.transform else "the copy to the device"
            add_note(error, f"Raised in {step}, on {task}.")
            return Result(result.number, error=error)
        finally:
            self._busy = False
        result.report.stage_seconds["batch_transform"] = perf_counter() - start
        return result._replace(batch=batch)
