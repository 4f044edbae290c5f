"""One worker's way through an iterable dataset."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dataloader.core import stateful
from dataloader.core.job import Job
from dataloader.core.task import Cursor


class StreamEnd(BaseException):
    """This worker's stream has no more batches in this lap."""

    def __init__(self, saved: stateful.Saved = None) -> None:
        self.saved = saved


class Stream:
    def __init__(self, job: Job) -> None:
        self.lap = -1
        self.taken = 0  # samples
        self._job = job
        self._samples: Iterator[Any] | None = None
        self._holders: list[Any] = []
        self._restored = False  # until the first batch from a loaded state

    @property
    def has_state(self) -> bool:
        return bool(self._holders)

    def begin(self, lap: int, resume: stateful.Resume | None = None) -> None:
        dataset = self._job.dataset
        self._samples, self.lap, self.taken = None, lap, 0
        states = (resume and stateful.unpack(resume.saved)) or [None, None]
        stateful.restore(dataset, states[0])
        if resume is not None and resume.saved is not None:
            self._restored = True
            self.taken = resume.batches * self._job.batch_size
        samples = None if resume and resume.ended else iter(dataset)
        holders = [dataset, None if samples is dataset else samples]
        if samples is not None:
            stateful.restore(samples, states[1])
        self._samples = samples
        self._holders = holders if any(map(stateful.is_stateful, holders)) else []

    def take(self, cursor: Cursor) -> list[Any]:
        samples, size = [], self._job.batch_size
        if self._samples is not None:
            with suppress(StopIteration):
                for _ in cursor.walk(range(self.taken, self.taken + size)):
                    samples.append(next(self._samples))
                    self.taken += 1
        if self._restored:
            self._restored = False
            # A Hugging Face stream would start every later epoch at the loaded place.
            if getattr(self._job.dataset, "_starting_state_dict", None):
                self._job.dataset._starting_state_dict = None
            if not self.taken and self._samples is not None:  # that was the last epoch's end
                self.begin(self.lap)
                return self.take(cursor)
        if len(samples) < size:
            self._samples, cursor.loading = None, False
            if not samples or self._job.drop_last:
                raise StreamEnd(self.save())
        return samples

    def save(self) -> stateful.Saved:
        return stateful.save(self._holders)
