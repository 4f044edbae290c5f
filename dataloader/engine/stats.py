"""What a loader reports about itself, and what it would change."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from dataloader._machine import allowed_cores, count_cores, cpu_quota
from dataloader.core.dataset import Unsupported
from dataloader.core.errors import escaped
from dataloader.engine.iterator import StatsCollector

_LEAST_FOR_IMAGE = 1e-4  # A dataset that takes fewer seconds for a sample opens no images.
_KEEPING_UP = 0.05  # The loop may wait this share of the time.
_BLOCKS = (
    "Parquet is read in whole row groups, so a shuffle reads each of them many times: pass "
    "sampler=BlockShuffleSampler(dataset) in place of shuffle=True or another sampler."
)


@dataclass(frozen=True)
class Stats:
    """Describes a loader's latest iterator, or before the first, the path that it will take."""

    backend: str  # It is "inline", "thread", "process" or "ray".
    path: str  # It is "tuned" or "plain".
    detail: str  # This names the tuned path's kernel, or says why the plain path runs.
    samples: int = field(default=0, compare=False)
    images_per_second: float = field(default=0.0, compare=False)
    wait_share: float = field(default=0.0, compare=False)
    first_batch_seconds: float = field(default=0.0, compare=False)
    cached_share: float = field(default=0.0, compare=False)
    # These are the seconds that each stage takes for one sample.
    stages: Mapping[str, float] = field(default_factory=dict, compare=False)
    advice: str = field(default="", compare=False)
    # These are the shares of images that our readers have decoded, and that fused steps have made.
    read_share: float = field(default=0.0, compare=False)
    fused_share: float = field(default=0.0, compare=False)
    obstacle: str = field(default="", compare=False)  # This first kept an image from either.
    # These operations run as written, because ours differ from the installed library's.
    turned_off: tuple[str, ...] = field(default=(), compare=False)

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
            ]
            may_have_images = self.stages.get("dataset", _LEAST_FOR_IMAGE) >= _LEAST_FOR_IMAGE
            if self.read_share or self.fused_share or (self.obstacle and may_have_images):
                shares = f"{self.read_share:.0%} read by our readers, {self.fused_share:.0%} fused"
                first = f"; first obstacle: {self.obstacle}" if self.obstacle else ""
                lines.append(f"images: {shares}{first}")
            if self.turned_off:
                lines.append(f"turned off, as trial images differ: {', '.join(self.turned_off)}")
        if self.images_per_second or self.advice == _BLOCKS:
            lines.append(self.advice)
        return "\n".join(lines)


def summarize(totals: StatsCollector, remedies: Mapping[str, str]) -> Stats:
    """`remedies` are those of the batch loader, if there is one."""
    samples, route, elapsed = totals.samples, totals.route, totals.startup + totals.span
    spent = dict(sorted(totals.stage_seconds.copy().items(), key=lambda item: -item[1]))
    if "dataset" in spent and not isinstance(route, Unsupported):
        route = Unsupported("the dataset was changed after the loop began")
    images = totals.images
    advice = _confinement(totals) + _advise(totals, spent.copy(), route, remedies)
    return Stats(
        backend=totals.options.backend,
        path="plain" if isinstance(route, Unsupported) else "tuned",
        detail=route.reason if isinstance(route, Unsupported) else route,
        samples=samples,
        images_per_second=samples / elapsed if elapsed else 0.0,
        wait_share=totals.waited / totals.span if totals.span else 0.0,
        first_batch_seconds=totals.startup,
        cached_share=totals.cached_samples / samples if samples else 0.0,
        stages={stage: seconds / samples for stage, seconds in spent.items() if samples},
        advice=_BLOCKS if totals.scatters_row_groups else advice,
        read_share=images.read / max(images.opened, images.read, 1),
        fused_share=images.fused / max(images.transformed or images.opened, 1),
        obstacle=escaped(_obstacle(totals)),
        turned_off=tuple(sorted(images.turned_off)),
    )


def _obstacle(totals: StatsCollector) -> str:
    images, options = totals.images, totals.options
    if images.obstacle or images.transformed >= max(min(images.opened, totals.samples), 1):
        return images.obstacle
    if not (totals.samples and isinstance(totals.route, Unsupported)):
        return ""
    if not options.fuse:
        return "fuse is turned off"
    if options.shares_dataset:
        return "if the dataset opens images, only worker processes read and fuse them unasked"
    unused = "the worker's thread calls no Compose or Preprocess that the dataset holds"
    return unused if images.opened else ""


def _confinement(totals: StatsCollector) -> str:
    """Say so if the workers cannot all run at once. Ray's may be on other machines."""
    workers, reported = totals.options.num_workers, totals.cores.copy()
    if workers < 2 or totals.options.backend == "ray":
        return ""
    # A worker may have narrowed its own affinity, as some OpenMP runtimes do after a fork.
    cores = len(frozenset().union(*reported) if len(reported) >= workers else allowed_cores())
    if (quota := cpu_quota()) < min(cores, workers):
        return f"The container's CPU quota confines {workers} workers to {_cores(quota)}. "
    if cores >= workers:
        return ""
    if cores < (os.cpu_count() or 1):
        return f"Their CPU affinity confines {workers} workers to {_cores(cores)}. "
    return f"The {workers} workers share the machine's {_cores(cores)}. "


def _cores(count: float) -> str:
    return f"{count:g} core{'s' * (count != 1)}"


def _advise(
    totals: StatsCollector,
    spent: dict[str, float],
    route: str | Unsupported,
    remedies: Mapping[str, str],
) -> str:
    """Say in one sentence what to change. `spent` has the slowest stage first."""
    staged = spent.pop("batch_transform", 0.0)
    options, span, cores = totals.options, totals.span, count_cores()
    workers, elapsed, busy = options.num_workers, totals.startup + span, sum(spent.values())
    if not span or not busy:
        return "There were too few batches to tell."
    idle = busy < workers * elapsed / 2
    if idle and totals.startup > max(0.5, span / 4) and not options.persistent:
        return "Starting the workers takes much of the time: set persistent_workers=True."
    if totals.waited < _KEEPING_UP * span:
        return "The loader keeps up with the loop, so change nothing."
    if staged > 0.75 * span:
        return "The loop waits for batch_transform and the copy to the device: speed those up."
    if not workers:
        return f"Set num_workers={min(cores, 8)}, so that batches load while the loop works."
    if idle:
        return (
            "The workers are idle most of the time: use larger batches, a faster sampler, "
            "or a higher prefetch_factor if some samples are much slower than others."
        )
    if isinstance(route, Unsupported) and route.remedy is not None:
        return f"To take the tuned path, {route.remedy}."
    stage = next(iter(spent))
    lead = f"The {stage} stage takes {spent[stage] / busy:.0%} of the workers' time"
    remedy = None if isinstance(route, Unsupported) else remedies.get(stage)
    if stage in ("collate", "send"):
        return f"{lead}: return fewer and smaller arrays, or collate them more cheaply."
    if totals.cpu < min(busy, cores * elapsed) / 2:
        if isinstance(route, Unsupported) and options.backend == "thread":
            remedy = "raise num_workers if that is for data, or set backend='process'"
        return f"{lead}, and they mostly wait: {remedy or 'raise num_workers'}."
    if workers < cores:
        return f"Raise num_workers from {workers} towards this machine's {cores} cores."
    if remedy:
        return f"{lead}: {remedy}."
    return f"{lead} and every core has a worker: make it cheaper, or use more cores."
