"""Adding up what the workers report."""

from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter

from dataloader.core.batch_loader import BatchLoader
from dataloader.core.image_counts import ImageCounts
from dataloader.core.options import LoaderOptions
from dataloader.core.tasks import Report
from dataloader.core.unsupported import Unsupported
from dataloader.stats.budget import TimingBudget


class StatsCollector:
    """The totals of one iterator's batches. The loop writes, and any thread may read.

    It holds none of the user's objects, so that it can outlive its loader.
    """

    def __init__(
        self,
        options: LoaderOptions,
        batch_loader: BatchLoader | Unsupported,
        scatters_row_groups: bool,
        budget: TimingBudget,
    ) -> None:
        self.options = replace(options, batch_transform=None)
        # This describes the tuned path, or says why the plain one runs.
        self.route = (
            batch_loader if isinstance(batch_loader, Unsupported) else batch_loader.description
        )
        self.scatters_row_groups = scatters_row_groups
        self.budget = budget
        self.samples = 0
        self.cached_samples = 0
        # These are seconds. `startup` ends with the first batch, and `span` runs from there on.
        self.startup = 0.0
        self.span = 0.0
        self.waited = 0.0
        self.cpu = 0.0
        self.stage_seconds: dict[str, float] = {}
        self.cores: list[frozenset[int]] = []  # Each worker reports those that it may use.
        self.images = ImageCounts()
        self._step_seconds: dict[str, float] = {}
        self._earlier_step_seconds = budget.step_seconds
        self._first_batch_at: float | None = None

    @property
    def elapsed(self) -> float:
        return self.startup + self.span

    def step_seconds(self) -> dict[str, float]:
        if self._step_seconds or "dataset" not in self.stage_seconds:
            return self._step_seconds.copy()
        return dict(self._earlier_step_seconds)

    def add(self, report: Report, asked: float) -> None:
        """Count a batch that the loop asked for at this `perf_counter` time."""
        self.samples += report.samples
        self.cached_samples += report.cached_samples
        self.cpu += report.cpu_seconds
        if report.images is not None:
            self.images.add(report.images)
        if report.cores:
            self.cores.append(report.cores)
        _add_to(self.stage_seconds, report.stage_seconds)
        if report.step_seconds:
            _add_to(self._step_seconds, report.step_seconds)
            if "dataset" in report.stage_seconds:
                self.budget.step_seconds = self._step_seconds
        self.budget.settle(report)
        if not self.budget.step_seconds:
            self._earlier_step_seconds = {}
        now = perf_counter()
        if self._first_batch_at is None:
            self._first_batch_at = now
            self.startup += now - asked
        else:
            self.waited += now - asked
            self.span = now - self._first_batch_at


def _add_to(totals: dict[str, float], seconds: Mapping[str, float]) -> None:
    for name, part in seconds.items():
        totals[name] = totals.get(name, 0.0) + part
