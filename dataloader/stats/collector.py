"""Adding up what the workers report."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from dataloader.core.batch_loader import BatchLoader
from dataloader.core.image_counts import ImageCounts
from dataloader.core.options import LoaderOptions
from dataloader.core.tasks import Report, Usage
from dataloader.core.unsupported import Unsupported
from dataloader.stats.budget import TimingBudget
from dataloader.stats.cores import CoreWatch


class Circumstances(NamedTuple):
    """What the advice has to know about a loader, beside its options."""

    length: int = 0  # The dataset has this many samples. A stream's number is not known.
    is_batched: bool = True  # If not, each of the dataset's items may be a whole batch.
    is_stream: bool = False
    is_remote: bool = False
    scatters_row_groups: bool = False
    is_foreign: bool = False  # If so, another library's iterator serves the loop.
    is_sped_up: bool = True


class StatsCollector:
    """The totals of one iterator's batches. The loop writes, and any thread may read.

    It holds none of the user's objects, so that it can outlive its loader.
    """

    def __init__(
        self,
        options: LoaderOptions,
        batch_loader: BatchLoader | Unsupported,
        circumstances: Circumstances,
        budget: TimingBudget,
    ) -> None:
        self.options = replace(options, batch_transform=None)
        # This describes the tuned path, or says why the plain one runs.
        self.route = (
            batch_loader if isinstance(batch_loader, Unsupported) else batch_loader.description
        )
        self.circumstances = circumstances
        self.budget = budget
        self.on_batch: Callable[[StatsCollector], None] | None = None
        self.batches = 0
        self.samples = 0
        self.counts_items = not circumstances.is_batched  # If so, a "sample" may be a batch.
        self.is_shared_out = False  # If so, a stream has asked which of several workers it is in.
        self.cached_samples = 0
        # These are seconds. `startup` ends with the first batch, and `span` runs from there on.
        self.startup = 0.0
        self.first_loading = 0.0  # A worker has spent this much of it on that batch.
        self.span = 0.0
        self.waited = 0.0
        self.usage = Usage(seconds=0.0, running=0.0, queued=None)  # This is of some batches.
        self.core_watch = CoreWatch()
        self.stage_seconds: dict[str, float] = {}
        self.cores: list[frozenset[int]] = []  # Each worker reports those that it may use.
        self.images = ImageCounts()
        self._step_seconds: dict[str, float] = {}
        self._timed_steps = budget.step_seconds
        self._first_batch_at: float | None = None

    @property
    def elapsed(self) -> float:
        return self.startup + self.span

    @property
    def waited_in_all(self) -> float:
        return self.startup + self.waited

    def step_seconds(self) -> dict[str, float]:
        return dict(self._timed_steps if "dataset" in self.stage_seconds else self._step_seconds)

    def add(self, report: Report, asked: float) -> None:
        """Count a batch that the loop asked for at this `perf_counter` time."""
        self._add_work(report)
        self.batches += 1
        self.core_watch.look_if_due()
        now = perf_counter()
        if self._first_batch_at is None:
            self._first_batch_at = now
            self.startup += now - asked
            self.first_loading = sum(report.stage_seconds.values())
        else:
            self.waited += now - asked
            self.span = now - self._first_batch_at
        if self.on_batch is not None:
            self.on_batch(self)

    def _add_work(self, report: Report) -> None:
        self.samples += report.listed_samples or report.samples
        if report.listed_samples:
            self.counts_items = False
        self.cached_samples += report.cached_samples
        if report.stream is not None and self.options.num_workers > 1:
            self.is_shared_out = report.stream.bag is None
        if report.usage is not None:
            self.usage = _together(self.usage, report.usage)
        if report.images is not None:
            self.images.add(report.images)
        if report.cores:
            self.cores.append(report.cores)
        _add_to(self.stage_seconds, report.stage_seconds)
        if report.step_seconds:
            _add_to(self._step_seconds, report.step_seconds)
        self.budget.settle(report)
        # If the budget has started over, this loop's own samples still describe it.
        self._timed_steps = self.budget.step_seconds or self._step_seconds


def _together(totals: Usage, more: Usage) -> Usage:
    return Usage(
        seconds=totals.seconds + more.seconds,
        running=totals.running + more.running,
        queued=None if more.queued is None else more.queued + (totals.queued or 0.0),
        copied_bytes=max(totals.copied_bytes, more.copied_bytes),
    )


def _add_to(totals: dict[str, float], seconds: Mapping[str, float]) -> None:
    for name, part in seconds.items():
        totals[name] = totals.get(name, 0.0) + part
