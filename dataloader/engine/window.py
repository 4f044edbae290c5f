"""The tasks that are under way: a fixed number for each worker."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from dataloader.core.errors import DataLoaderError
from dataloader.core.options import LoaderOptions
from dataloader.core.tasks import Task
from dataloader.resume.tracker import Schedule

_DEEPEST = 100_000  # A larger `prefetch_factor` would cost memory before any batch does.


class Assignment(NamedTuple):
    worker: int
    task: Task


class Window:
    """The tasks that are under way, and the worker that has each.

    The worker whose batch is delivered gets the next task. In order, task `k` thus goes to worker
    `k % num_workers`, and a worker's own state never depends on timing.
    """

    def __init__(self, schedule: Schedule, options: LoaderOptions) -> None:
        self.tasks: dict[int, Assignment] = {}  # They go by their numbers.
        self.failure: BaseException | None = None  # This is raised after the last task.
        self.has_failed = False
        self._epoch: Iterator[Task] | None = schedule.tasks
        self._later_epochs = schedule.later_epochs
        self._worker_states = dict(schedule.worker_states)
        depth = min(options.tasks_per_worker or 1, _DEEPEST)
        self._slots = [*range(options.num_workers or 1)] * depth
        self._free = deque(self._slots)
        self._free.rotate(-schedule.progress.next_worker)
        self._issued = 0
        self._epoch_has_batch = schedule.resumed

    @property
    def finished(self) -> bool:
        return self._epoch is None and not self.tasks

    def issue(self) -> int | None:
        """Add a task if there is one and a free slot for it, and return its number."""
        if not self._free or (task := self._next_task()) is None:
            return None
        self._epoch_has_batch |= task.keys is not None
        worker = self._free.popleft()
        if worker in self._worker_states:
            task = task._replace(resume=self._worker_states.pop(worker))
        self.tasks[self._issued] = Assignment(worker, task)
        self._issued += 1
        return self._issued - 1

    def settle(self, number: int, ended: bool) -> None:
        """Take out a task. If the worker's stream has `ended`, it gets no other this epoch."""
        worker, task = self.tasks.pop(number)
        if not ended:
            self._epoch_has_batch |= task.keys is None
            self._free.append(worker)
        elif not self.tasks and not self._free and self._epoch is not None:
            self._epoch = iter(())
            self._free = deque(self._slots)

    def take_failure(self) -> BaseException | None:
        failure = self.failure
        self.failure = None
        self.has_failed |= failure is not None
        return failure

    def fail(self, problem: str) -> None:
        self.abandon()
        self.failure = DataLoaderError(problem)

    def abandon(self) -> None:
        self.tasks.clear()
        self._epoch = self._later_epochs = None

    def _next_task(self) -> Task | None:
        try:
            while self._epoch is not None:
                task = next(self._epoch, None)
                if task is not None:
                    return task
                self._epoch = self._next_epoch()
        except Exception as error:
            self._epoch = None
            self.failure = error
        return None

    def _next_epoch(self) -> Iterator[Task] | None:
        if self._later_epochs is None:
            return None
        if not self._epoch_has_batch:
            raise DataLoaderError(
                "cannot cycle over an epoch without batches: the dataset is empty, it is smaller "
                "than one batch with drop_last=True, or it or the sampler works only once"
            )
        self._epoch_has_batch = False
        return next(self._later_epochs)
