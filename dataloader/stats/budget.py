"""How much a loader may spend on timing the steps of its samples.

Timing a sample costs several times as much as loading it. A program may run thousands of short
loops, so the budget is the loader's, and not each loop's or each worker's. A loop that times no
sample is described by the steps that an earlier one has measured.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from dataloader.core.tasks import Report, Task
from dataloader.core.wrappers import evenly
from dataloader.workers.known_steps import steps_in, title_of_step

_SHARE = 0.0025  # Timing may add this share to the workers' time.
_LEAST_CREDIT = 0.001  # Credit goes to a worker once this many seconds have been saved up.
_FIRST_CREDIT = 0.003  # With this, a short first loop has some timed samples too.
_SEARCHED_DATASETS = 8


class TimingBudget:
    def __init__(self) -> None:
        self.step_seconds: Mapping[str, float] = {}  # These are of the latest loop that has any.
        self._credit = 0.0
        self._titles: list[str] = []

    def begin_loop(self, datasets: Sequence[Any]) -> None:
        """What is known of the steps holds only while the datasets have the same ones."""
        searched = evenly(datasets, _SEARCHED_DATASETS)
        titles = [title_of_step(step) for dataset in searched for step in steps_in(dataset)]
        if titles != self._titles or not self.step_seconds:
            self._titles = titles
            self.step_seconds = {}
            self._credit = _FIRST_CREDIT

    def with_credit(self, task: Task) -> Task:
        """Hand over what has been saved up, if it is enough."""
        if self._credit < _LEAST_CREDIT:
            return task
        task = task._replace(timing_credit=self._credit)
        self._credit = 0.0
        return task

    def settle(self, report: Report) -> None:
        earned = _SHARE * report.stage_seconds.get("dataset", 0.0)
        self._credit += earned - report.timing_debt
