"""What a loader reports about itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from dataloader.core.errors import escaped
from dataloader.core.steps import DECODE, FUSED, OTHER
from dataloader.core.stored import Stored
from dataloader.core.unsupported import Unsupported
from dataloader.stats.advice import LOOP, advise, confinement, find_bottleneck
from dataloader.stats.cache_advice import describe_saving, in_bytes, share_of_hits
from dataloader.stats.collector import StatsCollector
from dataloader.workers import fusing

_LEAST_FOR_IMAGE = 1e-4  # A dataset that takes fewer seconds for a sample opens no images.
_SHOWN_STEPS = 6
_MOSTLY_CACHED = 0.9
_BLOCKS = (
    "Parquet is read in whole row groups, so a shuffle reads each of them many times: pass "
    "sampler=BlockShuffleSampler(dataset) in place of shuffle=True or another sampler."
)


@dataclass(frozen=True)
class Stats(Stored):
    """What `loader.stats()` returns. Printing it gives a short report.

    It describes the latest loop. Before the first one, it says only which path will run.

    Attributes:
        backend: Where the workers run: "inline", "thread", "process" or "ray".
        path: "tuned" if whole batches are made at once, and "plain" if sample by sample.
        detail: The name of the tuned path's kernel, or the reason why the plain path runs.
        samples: The number of samples that have been delivered.
        images_per_second: The rate of samples of any kind, including the start and the loop's work.
        wait_share: The share of the time since the first batch that the loop spent in `next`.
        first_batch_seconds: The time that `iter` and the first `next` took.
        cached_share: The share of the images that came from a cache.
        cache_bytes: The size of that cache. Of several, it is the largest.
        cache_advice: What a cache would save and need, if there is none and that is worth it.
        read_share: The share of the images that the C readers decoded, or the cache gave.
        fused_share: The share of the images that a fused transform made.
        obstacle: The first thing that kept an image from being read or fused in C.
        turned_off: The operations that run as written, as ours differ from the installed library's.
        stages: A worker's seconds for one sample in each stage, slowest first, including waits.
        steps: The same for the parts of the stage "dataset", or on the tuned path of "transform".
        bottleneck: The slowest stage or step. It is "loop" if the loop waits for under 5% of the
            time, or if it has no workers and takes longer than any stage or step.
        advice: What to change, in one sentence. Another comes first if workers must share cores.
    """

    backend: str
    path: str
    detail: str
    samples: int = field(default=0, compare=False)
    images_per_second: float = field(default=0.0, compare=False)
    wait_share: float = field(default=0.0, compare=False)
    first_batch_seconds: float = field(default=0.0, compare=False)
    cached_share: float = field(default=0.0, compare=False)
    stages: Mapping[str, float] = field(default_factory=dict, compare=False)
    advice: str = field(default="", compare=False)
    read_share: float = field(default=0.0, compare=False)
    fused_share: float = field(default=0.0, compare=False)
    obstacle: str = field(default="", compare=False)
    turned_off: tuple[str, ...] = field(default=(), compare=False)
    steps: Mapping[str, float] = field(default_factory=dict, compare=False)
    bottleneck: str = field(default="", compare=False)
    cache_bytes: int = field(default=0, compare=False)
    cache_advice: str = field(default="", compare=False)

    def __str__(self) -> str:
        lines = [f"{self.path} path ({self.detail}), {self.backend} backend"]
        if self.images_per_second:
            cached = f", {self.cached_share:.0%} from the cache" if self.cached_share else ""
            if self.cache_bytes:
                cached = f", {self.cached_share:.0%} from the cache of {in_bytes(self.cache_bytes)}"
            lines += [
                f"{self.images_per_second:,.0f} samples/s{cached}; the loop waited "
                f"{self.wait_share:.1%} of the time, after {self.first_batch_seconds:.2f} s "
                "for the first batch",
                f"per sample: {_listed(self.stages.items())}",
            ]
            if self.steps:
                whole = "dataset" if "dataset" in self.stages else "transform"
                lines.append(f"in {whole}: {_listed(islice(self.steps.items(), _SHOWN_STEPS))}")
            may_have_images = self.stages.get("dataset", _LEAST_FOR_IMAGE) >= _LEAST_FOR_IMAGE
            if self.read_share or self.fused_share or (self.obstacle and may_have_images):
                shares = f"{self.read_share:.0%} read by our readers, {self.fused_share:.0%} fused"
                first = f"; first obstacle: {self.obstacle}" if self.obstacle else ""
                lines.append(f"images: {shares}{first}")
            if self.turned_off:
                lines.append(f"turned off, as trial images differ: {', '.join(self.turned_off)}")
            if self.cache_advice:
                lines.append(self.cache_advice)
        if self.images_per_second or self.advice == _BLOCKS:
            lines.append(self.advice)
        return "\n".join(lines)


def _listed(times: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {seconds * 1e6:,.0f} us" for name, seconds in times)


def _slowest_first(seconds: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def _divide(spent: Mapping[str, float], timed: Mapping[str, float]) -> tuple[str, dict[str, float]]:
    """Return the stage whose steps are known, and the seconds that each has taken in all."""
    total = sum(timed.values())
    timed = {escaped(name): seconds for name, seconds in timed.items()}
    if not total or timed.keys() == {OTHER} or not spent.keys() & {"dataset", "transform"}:
        return "", {}
    if "dataset" in spent:  # Only some samples were timed, and they stand for all.
        return "dataset", {name: spent["dataset"] * part / total for name, part in timed.items()}
    return "transform", {**timed, FUSED: max(spent["transform"] - total, 0.0)}


def summarize(totals: StatsCollector, remedies: Mapping[str, str]) -> Stats:
    """`remedies` are those of the batch loader, if there is one."""
    samples = totals.samples
    route = totals.route
    elapsed = totals.elapsed
    spent = _slowest_first(totals.stage_seconds.copy())
    divided, steps = _divide(spent, totals.step_seconds())
    finest = {name: spent.get(name, 0.0) + steps.get(name, 0.0) for name in (*spent, *steps)}
    finest.pop(divided, None)
    finest = _slowest_first(finest)
    if "dataset" in spent and not isinstance(route, Unsupported):
        route = Unsupported("the dataset was changed after the loop began")
    images = totals.images
    bottleneck = find_bottleneck(totals, finest)
    cached_share = share_of_hits(totals)
    if cached_share >= _MOSTLY_CACHED:  # What is left of decoding is reading the cache.
        remedies = {**remedies, DECODE: ""}
    advice = confinement(totals) + advise(totals, finest, bottleneck, route, remedies)
    return Stats(
        backend=totals.options.backend,
        path="plain" if isinstance(route, Unsupported) else "tuned",
        detail=route.reason if isinstance(route, Unsupported) else route,
        samples=samples,
        images_per_second=samples / elapsed if elapsed else 0.0,
        wait_share=totals.waited / totals.span if totals.span else 0.0,
        first_batch_seconds=totals.startup,
        cached_share=cached_share,
        stages={stage: seconds / samples for stage, seconds in spent.items() if samples},
        advice=_BLOCKS if totals.scatters_row_groups else advice,
        read_share=images.read / max(images.opened, images.read, 1),
        fused_share=images.fused / max(images.transformed or images.opened, 1),
        obstacle=escaped(_obstacle(totals)),
        turned_off=tuple(sorted(images.turned_off)),
        steps={
            name: seconds / samples for name, seconds in _slowest_first(steps).items() if samples
        },
        bottleneck=bottleneck,
        cache_bytes=images.cache_bytes,
        cache_advice="" if bottleneck in ("", LOOP) else describe_saving(totals, finest),
    )


def _obstacle(totals: StatsCollector) -> str:
    images = totals.images
    options = totals.options
    if images.obstacle or images.transformed >= max(min(images.opened, totals.samples), 1):
        return images.obstacle
    if not (totals.samples and isinstance(totals.route, Unsupported)):
        return ""
    if not options.fuse:
        return "fuse is turned off"
    is_fusing_here = options.backend == "inline" and fusing.fuses_without_workers
    if options.shares_dataset and not is_fusing_here:
        if images.read:  # A cache has made them lazy.
            return "only worker processes fuse transforms unasked"
        return "if the dataset opens images, only worker processes read and fuse them unasked"
    unused = "the worker's thread calls no Compose or Preprocess that the dataset holds"
    return unused if images.opened else ""
