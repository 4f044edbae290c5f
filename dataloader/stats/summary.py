"""From a loop's totals to its report."""

from collections.abc import Mapping

from dataloader.core.errors import escaped
from dataloader.core.steps import FUSED, OTHER
from dataloader.core.unsupported import Unsupported
from dataloader.stats.advice import KEEPING_UP, LOOP, WORTH_IT, Advice, advise, find_bottleneck
from dataloader.stats.cache_advice import describe_saving, share_of_hits
from dataloader.stats.collector import StatsCollector
from dataloader.stats.cores import confinement
from dataloader.stats.obstacles import first_obstacle, limits_of_gain
from dataloader.stats.options_advice import more_workers
from dataloader.stats.report import Stats
from dataloader.stats.workload import Forecast

_BLOCKS = (
    "Parquet is read in whole row groups, so a shuffle reads each of them many times: pass "
    "sampler=BlockShuffleSampler(dataset) in place of shuffle=True or another sampler."
)


def summarize(totals: StatsCollector, remedy: str | None) -> Stats:
    """`remedy` says what the cache needs, if there is one. It is empty if none would help."""
    samples = totals.samples
    stages = _slowest_first(totals.stage_seconds.copy())
    steps, finest = divide(totals)
    forecast = Forecast(totals, finest)
    route = totals.route
    if "dataset" in stages and not isinstance(route, Unsupported):
        route = Unsupported("the dataset was changed after the loop began")
    images = totals.images
    bottleneck = find_bottleneck(totals, finest)
    advice = _advice(totals, finest, forecast, remedy)
    said = verdict(totals.waited_in_all, totals.elapsed, totals.startup)
    return Stats(
        verdict=said if totals.batches else "",
        advice=advice.text,
        expected_gain=advice.gain,
        advised_options=dict(advice.arguments) or None,
        backend=totals.options.backend,
        num_workers=totals.options.num_workers,
        path="plain" if isinstance(route, Unsupported) else "tuned",
        detail=route.reason if isinstance(route, Unsupported) else route,
        batches=totals.batches,
        samples=samples,
        unit="item" if totals.counts_items else "sample",
        images_per_second=samples / totals.elapsed if totals.elapsed else 0.0,
        seconds=totals.elapsed,
        waited_seconds=totals.waited_in_all,
        wait_share=totals.waited / totals.span if totals.span else 0.0,
        first_batch_seconds=totals.startup,
        core_wait_share=None if totals.usage.queued is None else forecast.shares.queued,
        other_wait_share=forecast.shares.blocked,
        copied_bytes=totals.usage.copied_bytes,
        cached_share=share_of_hits(totals),
        cache_bytes=images.cache_bytes,
        cache_advice="" if bottleneck in ("", LOOP) else describe_saving(totals, finest),
        read_share=images.read / max(images.opened, images.read, 1),
        fused_share=images.fused / max(images.transformed or images.opened, 1),
        obstacle=escaped(first_obstacle(totals)),
        limits=limits_of_gain(totals, finest),
        turned_off=tuple(sorted(images.turned_off)),
        stages={name: seconds / samples for name, seconds in stages.items() if samples},
        steps={name: seconds / samples for name, seconds in steps.items() if samples},
        bottleneck=bottleneck,
    )


def advise_on_workers(totals: StatsCollector) -> str:
    """Return nothing unless more workers are worth it."""
    _, spent = divide(totals)
    change = more_workers(totals, Forecast(totals, spent))
    return change.describe() if change is not None and change.gain >= WORTH_IT else ""


def verdict(waited: float, seconds: float, at_first: float = 0.0) -> str:
    share = waited / seconds if seconds else 0.0
    figures = f"{waited:,.2f} s of its {seconds:,.2f} s, or {share:.0%}"
    if share < KEEPING_UP:
        return f"The loop hardly waited for data: {figures}."
    if at_first > waited / 2:
        figures += ", mostly for the first batch"
    return f"The loop waited for data: {figures}."


def divide(totals: StatsCollector) -> tuple[dict[str, float], dict[str, float]]:
    """Return the seconds of each step, and those of all stages with the steps in one's place."""
    stages = totals.stage_seconds.copy()
    timed = {escaped(name): seconds for name, seconds in totals.step_seconds().items()}
    total = sum(timed.values())
    steps: dict[str, float] = {}
    if total and timed.keys() != {OTHER} and "dataset" in stages:
        whole = stages.pop("dataset")  # Only some samples were timed, and they stand for all.
        steps = {name: whole * part / total for name, part in timed.items()}
    elif total and timed.keys() != {OTHER} and "transform" in stages:
        steps = {**timed, FUSED: max(stages.pop("transform") - total, 0.0)}
    finest = {name: stages.get(name, 0.0) + steps.get(name, 0.0) for name in (*stages, *steps)}
    return _slowest_first(steps), _slowest_first(finest)


def _advice(
    totals: StatsCollector, spent: Mapping[str, float], forecast: Forecast, remedy: str | None
) -> Advice:
    if totals.circumstances.scatters_row_groups:
        return Advice(_BLOCKS)
    if not totals.circumstances.is_sped_up:
        return Advice("This library does not speed this loader up, and cannot look inside it.")
    advice = advise(totals, spent, forecast, remedy) if totals.batches else Advice("")
    options = totals.options
    # Ray's workers may be on other machines.
    confined = "" if options.backend == "ray" else confinement(options.num_workers, totals.cores[:])
    return advice._replace(text=f"{advice.text} {confined}".strip())


def _slowest_first(seconds: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))
