"""How much a loader may spend on timing the steps of its samples.

Timing a sample costs several times as much as loading it. A program may run thousands of short
loops, so the budget is the loader's, and not each loop's or each worker's. A loop is described by
the steps that it and the earlier ones have measured. Those are forgotten once samples take quite
another time, as when a first epoch has filled a cache.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from dataloader.core.image_counts import ImageCounts
from dataloader.core.tasks import Report, Task
from dataloader.core.wrappers import evenly
from dataloader.workers.known_steps import steps_in, title_of_step

_SHARE = 0.0025  # Timing may add this share to the workers' time.
_EARLY_SHARE = 0.02  # One or two samples say little, so the first ones may add more,
_EARLY_CREDIT = 0.04  # until this many seconds have been given.
_LEAST_CREDIT = 0.001  # Credit goes to a worker once this many seconds have been saved up.
_FIRST_CREDIT = 0.003  # With this, a short first loop has some timed samples too.
_SEARCHED_DATASETS = 8
_OTHER_PACE = 2.0  # Samples that are this many times slower or quicker spend their time otherwise.


class TimingBudget:
    def __init__(self) -> None:
        self.step_seconds: Mapping[str, float] = {}  # It is replaced whole, as others read it.
        self._measured = ImageCounts()
        self._credit = 0.0
        self._early_credit = _EARLY_CREDIT
        self._titles: list[str] = []
        self._pace = _Pace()

    def begin_loop(self, datasets: Sequence[Any]) -> None:
        """What is known of the steps holds only while the datasets have the same ones."""
        searched = evenly(datasets, _SEARCHED_DATASETS)
        titles = [title_of_step(step) for dataset in searched for step in steps_in(dataset)]
        if titles != self._titles or not self.step_seconds:
            self._titles = titles
            self._start_over()

    def with_credit(self, task: Task) -> Task:
        credit = self.take_credit()
        return task._replace(timing_credit=credit) if credit else task

    def take_credit(self) -> float:
        """Hand over what has been saved up, if it is enough."""
        credit = self._credit
        if credit < _LEAST_CREDIT:
            return 0.0
        self._credit = 0.0
        return credit

    @property
    def bytes_per_sample(self) -> float:
        """This is the size of a sample's decoded images, as far as it has been measured."""
        return self._measured.measured_bytes / max(self._measured.measured_samples, 1)

    def settle(self, report: Report) -> None:
        if report.images is not None and report.images.measured_samples:
            self._measured.add(report.images)
        loading = report.stage_seconds.get("dataset", 0.0)
        early = min(_EARLY_SHARE * loading, self._early_credit)
        self._early_credit -= early
        self._credit += _SHARE * loading + early - report.timing_debt
        if report.step_seconds:
            if loading:
                self.step_seconds = added(self.step_seconds, report.step_seconds)
            self._pace.start_over()
        elif report.samples and self.step_seconds:
            self._pace.add(report.stage_seconds.get("dataset", 0.0) / report.samples)
            if self._pace.take_change():
                self._start_over()

    def _start_over(self) -> None:
        self.step_seconds = {}
        self._credit = _FIRST_CREDIT


def added(totals: Mapping[str, float], more: Mapping[str, float]) -> dict[str, float]:
    return {name: totals.get(name, 0.0) + more.get(name, 0.0) for name in {**totals, **more}}


class _Pace:
    """Whether untimed samples still take as long as they did around the last timed one."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=3)
        self._usual: float | None = None
        self._unusual_batches = 0  # These have come in a row.
        self._enough_batches = 3

    def start_over(self) -> None:
        self._usual = None
        self._unusual_batches = 0

    def add(self, seconds: float) -> None:
        self._latest.append(seconds)
        if self._usual is not None:
            is_usual = self._usual / _OTHER_PACE <= seconds <= self._usual * _OTHER_PACE
            self._unusual_batches = 0 if is_usual else self._unusual_batches + 1
        elif len(self._latest) == self._latest.maxlen:
            self._usual = median(self._latest)

    def take_change(self) -> bool:
        """Each change takes twice the evidence of the last, so uneven samples cost only a few."""
        if self._unusual_batches < self._enough_batches:
            return False
        self._enough_batches *= 2
        self.start_over()
        return True
