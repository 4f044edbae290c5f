"""Handing the workers' places in a mixture of streams from one epoch to the next.

A worker that gets no state finds its place by reading all earlier epochs again. So these states
spare it that, and let it go on from an epoch that was left early.
"""

from typing import NamedTuple

from dataloader.core import stateful
from dataloader.core.tasks import WorkerState
from dataloader.resume.checkpoint import Checkpoint
from dataloader.resume.order import SampleOrder
from dataloader.resume.progress import Progress
from dataloader.resume.state import PendingResume


class Places(NamedTuple):
    """Where the workers are after an epoch, or within it."""

    epoch: int
    num_workers: int
    states: dict[int, WorkerState]

    @classmethod
    def of_loop(cls, progress: Progress) -> "Places":
        return cls(progress.position.start.number, progress.twins.num_workers, progress.workers)

    @classmethod
    def of_checkpoint(cls, saved: Checkpoint, order: SampleOrder) -> "Places | None":
        if (saved.rank, saved.world_size) != (order.rank, order.world_size) or not saved.workers:
            return None
        epoch = saved.epoch if saved.running else saved.epoch - 1
        return cls(epoch, saved.num_workers, saved.worker_states())

    def to_begin(self, epoch: int, num_workers: int) -> dict[int, WorkerState]:
        """Return the states with which the workers begin an epoch, if it follows this one."""
        workers = max(num_workers, 1)
        if (epoch, workers) != (self.epoch + 1, max(self.num_workers, 1)):
            return {}
        unstarted = WorkerState(stateful.pack([None, {"epoch": self.epoch}]))
        saved = {id: WorkerState(each.saved) for id, each in self.states.items() if each.saved}
        return {id: saved.get(id, unstarted) for id in range(workers)}


class Carrier:
    def __init__(self) -> None:
        self._places: Places | None = None  # The latest loop began here, as would a repeat of it.

    def catch_up(
        self, pending: PendingResume | None, latest: Progress | None, order: SampleOrder, epoch: int
    ) -> None:
        """Take the places of a loaded checkpoint, or else of the loop before this epoch's."""
        if pending is not None:
            self._places = Places.of_checkpoint(pending.checkpoint, order)
        elif latest is not None and latest.position.start.number != epoch:
            self._places = Places.of_loop(latest)

    def states(self, epoch: int, num_workers: int) -> dict[int, WorkerState]:
        return self._places.to_begin(epoch, num_workers) if self._places else {}
