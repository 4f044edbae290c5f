"""Which tasks are under way, and with which worker."""

from collections import deque
from collections.abc import Iterator

from dataloader.core.errors import DataLoaderError
from dataloader.core.options import Options
from dataloader.core.stateful import Resume
from dataloader.core.task import Task


class Window:
    """A fixed number of places, dealt to the workers in turn.

    The worker whose batch is delivered gets the next task. In order, task `k` thus goes to worker
    `k % num_workers`, and a worker's own state never depends on timing.
    """

    def __init__(
        self,
        first: Iterator[Task],
        more: Iterator[Iterator[Task]] | None,
        options: Options,
        turn: int,
        resumes: dict[int, Resume],
        resumed: bool,
    ):
        """Worker `turn` starts, and each gets its entry of `resumes` with its first task."""
        self.tasks: dict[int, tuple[int, Task]] = {}  # by number, oldest first, with the worker
        self.failure: BaseException | None = None  # to be raised after the last task
        self.broken = False  # whether one has been raised
        self._epoch: Iterator[Task] | None = first
        self._more = more
        self._places = [*range(options.num_workers or 1)] * (options.depth or 1)
        self._free = deque(self._places)
        self._free.rotate(-turn)
        self._resumes = dict(resumes)
        self._issued = 0
        self._fruitful = resumed  # whether this epoch is known to have a batch

    @property
    def finished(self) -> bool:
        return self._epoch is None and not self.tasks

    def issue(self) -> int | None:
        """Add a task if there is one and a place for it, and return its number."""
        if not self._free or (task := self._next_task()) is None:
            return None
        self._fruitful |= task.keys is not None
        if (worker := self._free.popleft()) in self._resumes:
            task = task._replace(resume=self._resumes.pop(worker))
        self.tasks[self._issued] = worker, task
        self._issued += 1
        return self._issued - 1

    def settle(self, number: int, ended: bool) -> None:
        """Take out a task. If the worker's stream has `ended`, it gets no other this epoch."""
        worker, task = self.tasks.pop(number)
        if not ended:
            self._fruitful |= task.keys is None
            self._free.append(worker)
        elif not self.tasks and not self._free and self._epoch is not None:
            self._epoch, self._free = iter(()), deque(self._places)

    def take_failure(self) -> BaseException | None:
        failure, self.failure = self.failure, None
        self.broken |= failure is not None
        return failure

    def abandon(self, why: str | None = None) -> None:
        if why and not self.finished:
            self.failure = DataLoaderError(why)
        self.tasks.clear()
        self._epoch = self._more = None

    def _next_task(self) -> Task | None:
        try:
            while self._epoch is not None:
                if (task := next(self._epoch, None)) is not None:
                    return task
                self._epoch = self._next_epoch()
        except Exception as error:
            self._epoch, self.failure = None, error
        return None

    def _next_epoch(self) -> Iterator[Task] | None:
        if self._more is None:
            return None
        if not self._fruitful:
            raise DataLoaderError(
                "cannot cycle over an epoch without batches: the dataset is empty, it is smaller "
                "than one batch with drop_last=True, or it or the sampler works only once"
            )
        self._fruitful = False
        return next(self._more)
