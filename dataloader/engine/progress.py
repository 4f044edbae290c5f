"""How far a run has got, counting only the batches that the loop has been given."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dataloader.core.stateful import Resume
from dataloader.core.task import Task
from dataloader.engine.epoch import Epoch, Mark
from dataloader.workers.protocol import Result


@dataclass
class _Entry:
    mark: Mark
    delivered: bool = False


class Progress:
    """`early` counts from the mark to the batches that had been delivered out of order."""

    def __init__(self, mark: Mark, stream_batch: int | None) -> None:
        self.mark = mark  # everything up to here has been delivered
        self.delivered = 0  # by this run
        self.finished = False  # the loop has been told so
        self.workers: dict[int, Resume] = {}
        self.turn = 0  # the worker after the one that delivered last
        self._stream_batch = stream_batch
        self._entries: deque[_Entry] = deque()
        self._numbered: dict[int, _Entry] = {}
        self._early: set[int] = set()
        self._seen = self._issued = 0

    @property
    def early(self) -> list[int]:
        gone = self._seen - len(self._entries)
        found = {at for at, entry in enumerate(self._entries) if entry.delivered}
        return sorted(found | {at - gone for at in self._early if at >= self._seen})

    def inherit(self, early: Iterable[int], workers: dict[int, Resume], turn: int) -> None:
        self._early, self.workers, self.turn = set(early), dict(workers), turn

    def tasks(self, epoch: Epoch, news: int | None = None) -> Iterator[Task]:
        """The window numbers them in this order."""
        for task, mark in epoch.steps(news):
            entry = _Entry(mark, self._seen in self._early)
            self._seen += 1
            if self._stream_batch is None:
                self._entries.append(entry)
            if not entry.delivered:
                self._numbered[self._issued] = entry
                self._issued += 1
                yield task

    def deliver(self, result: Result, worker: int) -> None:
        entry, report = self._numbered.pop(result.number), result.report
        entry.delivered, self.delivered = True, self.delivered + 1
        if self._stream_batch is not None:
            self._follow_stream(entry.mark, result, worker)
        elif report is not None and report.saved is not None:
            self.workers[worker] = Resume(report.saved)
        while self._entries and self._entries[0].delivered:
            self.mark = self._entries.popleft().mark
        self.turn = worker + 1

    def _follow_stream(self, mark: Mark, result: Result, worker: int) -> None:
        if mark.origin is not self.mark.origin:
            self.mark, self.workers = mark, {}
        saved, batches, ended = self.workers.get(worker, Resume(None))
        if (report := result.report) is not None and not ended:
            short = report.samples < (self._stream_batch or 0)
            saved, batches, ended = report.saved, batches + (not result.ended), short
            self.mark = self.mark._replace(batches=self.mark.batches + (not result.ended))
        self.workers[worker] = Resume(saved, batches, ended)
