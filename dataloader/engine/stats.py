"""What a loader reports about itself, and what it would change."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter

from dataloader.core.fill import Filler, Obstacle
from dataloader.core.options import Options
from dataloader.core.report import Report

_KEEPING_UP = 0.05  # the loop may wait this share of the time


@dataclass(frozen=True)
class Stats:
    """Describes a loader's latest iterator, or before the first, the path that it will take."""

    backend: str  # "inline", "thread" or "process"
    path: str  # "tuned" or "plain"
    detail: str  # the tuned path's kernel, or why the plain path runs
    samples: int = field(default=0, compare=False)
    images_per_second: float = field(default=0.0, compare=False)
    wait_share: float = field(default=0.0, compare=False)
    first_batch_seconds: float = field(default=0.0, compare=False)
    cached_share: float = field(default=0.0, compare=False)
    stages: Mapping[str, float] = field(default_factory=dict, compare=False)  # seconds per sample
    advice: str = field(default="", compare=False)

    def __str__(self) -> str:
        lines = [f"{self.path} path ({self.detail}), {self.backend} backend"]
        if self.images_per_second:
            cached = f", {self.cached_share:.0%} from the cache" if self.cached_share else ""
            stages = (f"{name} {seconds * 1e6:,.0f} us" for name, seconds in self.stages.items())
            lines += [
                f"{self.images_per_second:,.0f} samples/s{cached}; the loop waited "
                f"{self.wait_share:.1%} of the time, after {self.first_batch_seconds:.2f} s "
                "for the first batch",
                f"per sample: {', '.join(stages)}",
                self.advice,
            ]
        return "\n".join(lines)


class Meter:
    """Adds up one run. Its consumer writes, and any thread may read."""

    def __init__(self, options: Options, filler: Filler | str) -> None:
        self.options, self.filler = options, filler
        self.samples = self.cached = 0
        self.startup = 0.0  # seconds inside `iter` and the first `next`
        self.span = 0.0  # seconds from the first batch to the latest
        self.waited = self.cpu = 0.0
        self.seconds: dict[str, float] = {}
        self._first: float | None = None

    def add(self, report: Report, asked: float) -> None:
        """Count a batch that the loop asked for at this `perf_counter` time."""
        self.samples += report.samples
        self.cached += report.cached
        self.cpu += report.cpu_seconds
        for stage, seconds in report.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds
        now = perf_counter()
        if self._first is None:
            self._first = now
            self.startup += now - asked
        else:
            self.waited += now - asked
            self.span = now - self._first

    def stats(self) -> Stats:
        samples, filler, elapsed = self.samples, self.filler, self.startup + self.span
        spent = dict(sorted(self.seconds.copy().items(), key=lambda item: -item[1]))
        if "dataset" in spent and not isinstance(filler, str):
            filler = "the dataset was changed after the loop began"
        return Stats(
            backend=self.options.backend,
            path="plain" if isinstance(filler, str) else "tuned",
            detail=str(filler) if isinstance(filler, str) else filler.description,
            samples=samples,
            images_per_second=samples / elapsed if elapsed else 0.0,
            wait_share=self.waited / self.span if self.span else 0.0,
            first_batch_seconds=self.startup,
            cached_share=self.cached / samples if samples else 0.0,
            stages={stage: seconds / samples for stage, seconds in spent.items() if samples},
            advice=self._advise(spent.copy(), filler, count_cores()),
        )

    def _advise(self, spent: dict[str, float], filler: Filler | str, cores: int) -> str:
        """One sentence. `spent` has the slowest stage first."""
        staged = spent.pop("batch_transform", 0.0)
        workers, elapsed, busy = (
            self.options.num_workers,
            self.startup + self.span,
            sum(spent.values()),
        )
        if not self.span or not busy:
            return "Take more batches, and then ask again."
        idle = busy < workers * elapsed / 2
        if idle and self.startup > max(0.5, self.span / 4) and not self.options.persistent:
            return "Starting the workers takes much of the time: set persistent_workers=True."
        if self.waited < _KEEPING_UP * self.span:
            return "The loader keeps up with the loop, so change nothing."
        if staged > 0.75 * self.span:
            return "The loop waits for batch_transform and the copy to the device: speed those up."
        if not workers:
            return f"Set num_workers={min(cores, 8)}, so that batches load while the loop works."
        if idle:
            return (
                "The workers are idle most of the time: use larger batches, a faster sampler, "
                "or a higher prefetch_factor if some samples are much slower than others."
            )
        if isinstance(filler, Obstacle):
            return f"To take the tuned path, {filler.remedy}."
        stage = next(iter(spent))
        lead = f"The {stage} stage takes {spent[stage] / busy:.0%} of the workers' time"
        remedy = None if isinstance(filler, str) else filler.remedies.get(stage)
        if stage in ("collate", "send"):
            return f"{lead}: return fewer and smaller arrays, or collate them more cheaply."
        if self.cpu < min(busy, cores * elapsed) / 2:
            if isinstance(filler, str) and self.options.backend == "thread":
                remedy = "raise num_workers if that is for data, or set backend='process'"
            return f"{lead}, and they mostly wait: {remedy or 'raise num_workers'}."
        if workers < cores:
            return f"Raise num_workers from {workers} towards this machine's {cores} cores."
        if remedy:
            return f"{lead}: {remedy}."
        return f"{lead} and every core has a worker: make it cheaper, or use more cores."


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
