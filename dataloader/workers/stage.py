"""A thread between the workers and the loop, for `batch_transform` and copies to a device.

That work may use a GPU, which a forked worker cannot, and should still overlap with the training
step. The thread shares the global generators with that step. So with `seed`, a call that is seen to
draw from them runs only while the loop waits for it.
"""

import threading
import weakref
from collections import deque
from math import inf
from queue import SimpleQueue

from dataloader.core.cancellation import Cancellable
from dataloader.core.errors import DataLoaderError
from dataloader.core.options import STAGED_BATCHES, LoaderOptions
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Result, Task
from dataloader.workers.mailbox import MailboxSession, SessionHandle
from dataloader.workers.postprocessing import BatchPostprocessor, SeededDraws, postprocess
from dataloader.workers.protocol import Session, Stopped
from dataloader.workers.worker_thread import WorkerThread, format_stack

_DRAWS_RARELY = (
    "batch_transform draws random numbers for only some batches, so seed= cannot make them repeat. "
    "Draw from dataloader.rng() instead"
)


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
        self._inner = inner
        self._postprocessor = postprocessor
        self._options = options
        # Without workers, `collate_fn` may refill its arrays while the thread reads them.
        self._borrowed = spec.collate_fn is not None and not options.num_workers
        self._tasks: dict[int, Task] = {}
        self._arrived: dict[int, Result] = {}
        self._queued: deque[int] = deque()
        self._room = STAGED_BATCHES  # Finished batches may take a device's memory.
        self._busy = self._is_set_up = False
        transform = None if options.seed is None else postprocessor.transform
        self._draws = None if transform is None else SeededDraws(transform)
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
                self._room = self._room + 1
                self._in_step = False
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
            draws = self._draws
            if draws is not None:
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
        task = self._tasks[result.number]
        draws = self._draws if self._in_step else None
        self._busy = True
        try:
            with Cancellable(self.stop.is_over):
                return postprocess(self._postprocessor, task, result, draws)
        finally:
            self._busy = False
