"""A thread between the workers and the loop, for `batch_transform` and copies to a device."""

import threading
import weakref
from collections import deque
from queue import SimpleQueue
from time import perf_counter

from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.finish import Finish
from dataloader.core.job import Job
from dataloader.core.options import STAGED, Options
from dataloader.core.task import Cursor, Task
from dataloader.workers.protocol import Mailbox, Result, Session, Stopped, role, until
from dataloader.workers.thread import WorkerThread, locate


class _Stop:
    """Holds none of the user's objects, and nor does the thread between two batches."""

    def __init__(self, session: "StagedSession") -> None:
        self.cancelled = False
        self.tickets: SimpleQueue[int | None] = SimpleQueue()
        self.thread = WorkerThread(target=self._serve, name="dataloader-stage", daemon=True)
        self._session = weakref.ref(session)
        self._mailbox = weakref.ref(session.mailbox)
        self._deadline = 0.0

    def is_over(self) -> bool:
        return self.cancelled

    def signal(self, deadline: float) -> None:
        self._deadline, self.cancelled = deadline, True
        self.tickets.put(None)
        if (mailbox := self._mailbox()) is not None:
            mailbox.queue.put(None)

    def wait(self) -> None:
        if self.thread.ident not in (None, threading.get_ident()):
            self.thread.join(until(self._deadline))

    def _serve(self) -> None:
        role.is_worker = True
        while (number := self.tickets.get()) is not None and self._pass_on(number):
            pass

    def _pass_on(self, number: int) -> bool:
        session = self._session()
        return session is not None and not self.cancelled and session.pass_on(number)


class StagedSession:
    """Another session's results, finished in the order of their delivery.

    The loop still draws the keys, and loads too if there are no workers. So no draw from a global
    generator moves to a moment that depends on timing.
    """

    def __init__(self, inner: Session, job: Job, finish: Finish, options: Options) -> None:
        self.mailbox = Mailbox()
        self.stop = _Stop(self)
        self._inner, self._finish, self._options = inner, finish, options
        self._borrowed = job.collate is not None and not options.num_workers
        self._tasks: dict[int, Task] = {}
        self._arrived: dict[int, Result] = {}
        self._queued: deque[int] = deque()
        self._room = STAGED  # finished batches may take a device's memory
        self._busy = False

    def submit(self, worker: int, number: int, task: Task) -> None:
        self._tasks[number] = task
        self._inner.submit(worker, number, task)
        self._queued.append(number)
        if self._options.num_workers:
            self._admit()

    def receive(self, timeout: float | None) -> Result | None:
        self._admit()
        result = self.mailbox.receive(self.stop, timeout)
        try:
            if result is not None:
                self._room += 1
                if self._options.num_workers:
                    self._admit()
            return result
        finally:
            del result  # an inline error's traceback reaches this frame

    def describe(self, worker: int) -> str:
        if self._busy:
            return f"The worker is done, but batch_transform is not. {locate(self.stop.thread)}"
        return self._inner.describe(worker)

    def pass_on(self, number: int) -> bool:
        """On the thread. An error ends it, as the run then lets its session go."""
        try:
            result = self._await(number)
            if result.report is not None and not (result.empty or result.ended):
                result = self._prepare(result)
        except Stopped:
            self.mailbox.queue.put(None)
            return False
        except BaseException as error:
            result = Result(number, error=error, urgent=True)
        try:
            del self._tasks[result.number]
            self.mailbox.queue.put(result)
            return result.error is None
        finally:
            del result  # an error's traceback reaches this frame

    def _admit(self) -> None:
        while self._room and self._queued:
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
                result = result._replace(batch=self._finish.snapshot(result.batch))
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
            with Cursor(task, self.stop.is_over) as cursor:
                cursor.position = result.report.position
                cursor.turn_to("batch_transform")
                batch = self._finish.prepare(result.batch)
            if batch is None and result.batch is not None:
                raise TypeError("batch_transform must return the batch, but it returned None")
        except (StopIteration, SystemExit) as error:  # these would pass for a clean end
            problem = DataLoaderError(f"batch_transform raised {type(error).__name__} on {task}")
            problem.__cause__ = error
            return Result(result.number, error=problem)
        except Exception as error:
            step = "batch_transform" if self._finish.transform else "the copy to the device"
            add_note(error, f"Raised in {step}, on {task}.")
            return Result(result.number, error=error)
        finally:
            self._busy = False
        result.report.seconds["batch_transform"] = perf_counter() - start
        return result._replace(batch=batch)
