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
    """The figures are those of the latest iterator, from its first batch to its latest."""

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

    def __init__(self) -> None:
        self.samples = self.cached = self.first_samples = 0
        self.waited = self.startup = self.first = self.latest = 0.0
        self.seconds: dict[str, float] = {}

    def add(self, report: Report, asked: float) -> None:
        """Count a batch that the loop asked for at this `perf_counter` time."""
        self.samples += report.samples
        self.cached += report.cached
        for stage, seconds in report.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds
        self.latest = perf_counter()
        if self.first:
            self.waited += self.latest - asked
        else:
            self.startup += self.latest - asked
            self.first, self.first_samples = self.latest, report.samples


def make_stats(meter: Meter, options: Options, filler: Filler | str) -> Stats:
    samples, span = meter.samples, meter.latest - meter.first
    spent = sorted(meter.seconds.copy().items(), key=lambda item: -item[1])
    stages = {stage: seconds / samples for stage, seconds in spent if samples}
    wait = meter.waited / span if span > 0 else None
    return Stats(
        backend=options.backend,
        path="plain" if isinstance(filler, str) else "tuned",
        detail=str(filler) if isinstance(filler, str) else filler.description,
        samples=samples,
        images_per_second=(samples - meter.first_samples) / span if span > 0 else 0.0,
        wait_share=wait or 0.0,
        first_batch_seconds=meter.startup,
        cached_share=meter.cached / samples if samples else 0.0,
        stages=stages,
        advice=advise(wait, stages, options, filler, count_cores()),
    )


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def advise(
    wait: float | None,
    stages: Mapping[str, float],
    options: Options,
    filler: Filler | str,
    cores: int,
) -> str:
    """One sentence. `stages` has the slowest first."""
    if wait is None or not stages:
        return "Take at least two batches, and then ask again."
    if wait < _KEEPING_UP:
        return "The loader keeps up with the loop, so change nothing."
    if not options.num_workers:
        return f"Set num_workers={min(cores, 8)}, so that batches load while the loop works."
    if isinstance(filler, Obstacle):
        return f"To take the tuned path, {filler.remedy}."
    stage, seconds = next(iter(stages.items()))
    lead = f"The {stage} stage takes {seconds / sum(stages.values()):.0%} of the workers' time"
    if stage in ("collate", "send"):
        return f"{lead}: return fewer and smaller arrays, and keep collate_fn cheap."
    if options.num_workers < cores:
        return f"Raise num_workers from {options.num_workers} towards this machine's {cores} cores."
    if not isinstance(filler, str) and stage in filler.remedies:
        return f"{lead}: {filler.remedies[stage]}."
    if stage == "dataset":
        return f"{lead} and every core has a worker: make loading a sample cheaper."
    return f"{lead} and every core has a worker: use more cores or smaller samples."
