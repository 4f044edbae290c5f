"""How far one iterator has got, whatever the order in which its batches arrive."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dataloader.core.tasks import Result, Task, WorkerState
from dataloader.resume.epoch import Epoch, Position
from dataloader.resume.twins import Twins
from dataloader.sampling.untold import mark_spent


@dataclass
class _Issued:
    position: Position
    lap: int
    delivered: bool = False


class Progress:
    """How far one iterator has got. Only the batches that the loop has been given count."""

    def __init__(self, epoch: Epoch, num_workers: int) -> None:
        self.position = epoch.position  # Everything up to here has been delivered.
        self.delivered = 0
        self.last_lap = -1  # This is the latest lap that has delivered a batch.
        self.finished = False  # This is set once the loop has been told of the end.
        self.workers: dict[int, WorkerState] = {}
        self.next_worker = 0
        self._iterable = epoch.order.spec.iterable
        self._batch_size = epoch.order.spec.batch_size
        self._clocks = epoch.order.clocks
        self._epoch_check = epoch.order.epoch_check()
        self.twins = Twins.begin(num_workers if self._iterable else 0, self._batch_size)
        self._after_position: deque[_Issued] = deque()
        self._undelivered: dict[int, _Issued] = {}
        self._delivered_before_resume: set[int] = set()
        self._drawn = self._issued = 0

    @property
    def out_of_order(self) -> list[int]:
        """The batches beyond `position` that have been delivered, counted from there."""
        passed = self._drawn - len(self._after_position)
        found = {at for at, batch in enumerate(self._after_position) if batch.delivered}
        found.update(at - passed for at in self._delivered_before_resume if at >= self._drawn)
        return sorted(found)

    def frozen(self) -> "Progress":
        """Return a copy that later deliveries leave as it is, for a checkpoint."""
        frozen = object.__new__(Progress)
        vars(frozen).update(vars(self), workers=dict(self.workers), _after_position=deque())
        frozen._drawn = 0
        frozen._delivered_before_resume = set(self.out_of_order)
        if self._iterable:
            frozen.twins = self.twins.frozen()
        return frozen

    def resume(
        self, out_of_order: Iterable[int], workers: dict[int, WorkerState], next_worker: int
    ) -> None:
        self._delivered_before_resume = set(out_of_order)
        self.workers = dict(workers)
        self.next_worker = next_worker

    def follow(self, epoch: Epoch) -> Iterator[Task]:
        """Yield the tasks that are still to be done. Their results are numbered in this order."""
        for task, position in epoch.tasks():
            batch = _Issued(position, task.lap, self._drawn in self._delivered_before_resume)
            self._drawn += 1
            if not self._iterable:
                self._after_position.append(batch)
            if not batch.delivered:
                self._undelivered[self._issued] = batch
                self._issued += 1
                yield task

    def deliver(self, result: Result, worker: int) -> None:
        if self._epoch_check is not None:
            self._epoch_check.at_batch(self.position.start.number)
        batch = self._undelivered.pop(result.number)
        report = result.report
        batch.delivered = True
        self.delivered = self.delivered + 1
        if batch.lap > self.last_lap and not (result.ended or result.skipped):
            self.last_lap = batch.lap
        if self._iterable:
            self._deliver_from_stream(batch, result, worker)
        elif report is not None and report.saved is not None:
            self.workers[worker] = WorkerState(report.saved)
        while self._after_position and self._after_position[0].delivered:
            self.position = self._after_position.popleft().position
        self.next_worker = worker + 1

    def _deliver_from_stream(self, batch: _Issued, result: Result, worker: int) -> None:
        if batch.position.start is not self.position.start:  # `cycle` has begun another epoch.
            self.position = batch.position
            self.workers = {}
            self.twins = Twins.begin(self.twins.num_workers, self._batch_size, batch.lap)
        if result.ended:
            mark_spent(self._clocks)
        state = self.workers.setdefault(worker, WorkerState(None))
        report = result.report
        if report is None or (news := report.stream) is None:
            return
        if news.origin is not None:
            state = state._replace(origin=news.origin)
        if news.ending is not None:
            state = state._replace(ending=news.ending)
        if not state.ended:
            added = int(not result.ended)
            state = state._replace(
                saved=report.saved,
                batches=state.batches + added,
                ended=report.samples < self._batch_size,
                trail=news.trail,
            )
            self.position = self.position._replace(batches=self.position.batches + added)
        self.workers[worker] = state
