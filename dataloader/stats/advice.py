"""What `stats()` would change, given where the time has gone."""

import os
from collections.abc import Mapping

from dataloader.core.machine import allowed_cores, count_cores, cpu_quota
from dataloader.core.steps import DECODE, FUSED, OTHER, READ
from dataloader.core.unsupported import Unsupported
from dataloader.stats.collector import StatsCollector

LOOP = "loop"

_KEEPING_UP = 0.05  # The loop may wait this share of the time.
_SAMPLE_REMEDIES = {
    READ: "move the files to faster storage, or raise num_workers",
    DECODE: "pass cache='memory' or cache=FOLDER to the loader, or store smaller images",
}


def confinement(totals: StatsCollector) -> str:
    """Say so if the workers cannot all run at once. Ray's may be on other machines."""
    workers = totals.options.num_workers
    reported = totals.cores.copy()
    if workers < 2 or totals.options.backend == "ray":
        return ""
    # A worker may have narrowed its own affinity, as some OpenMP runtimes do after a fork.
    cores = len(frozenset().union(*reported) if len(reported) >= workers else allowed_cores())
    quota = cpu_quota()
    if quota < min(cores, workers):
        return f"The container's CPU quota confines {workers} workers to {_cores(quota)}. "
    if cores >= workers:
        return ""
    if cores < (os.cpu_count() or 1):
        return f"Their CPU affinity confines {workers} workers to {_cores(cores)}. "
    return f"The {workers} workers share the machine's {_cores(cores)}. "


def _cores(count: float) -> str:
    return "1 core" if count == 1 else f"{count:g} cores"


def find_bottleneck(totals: StatsCollector, spent: Mapping[str, float]) -> str:
    """`spent` has the seconds of each stage, or of its steps if they are known, slowest first."""
    if not totals.span or not spent:
        return ""
    if totals.waited < _KEEPING_UP * totals.span:
        return LOOP
    if spent.get("batch_transform", 0.0) > 0.75 * totals.span:
        return "batch_transform"
    slowest = next((name for name in spent if name != "batch_transform"), "")
    # Without workers, the loop and the loading take turns.
    is_inline = not totals.options.num_workers
    return LOOP if is_inline and totals.span - totals.waited > spent.get(slowest, 0.0) else slowest


def advise(
    totals: StatsCollector,
    spent: Mapping[str, float],
    slowest: str,
    route: str | Unsupported,
    remedies: Mapping[str, str],
) -> str:
    """Say in one sentence what to change. `find_bottleneck` gives `slowest` for `spent`."""
    busy = sum(spent.values()) - spent.get("batch_transform", 0.0)
    if not totals.span or not busy:
        return "There were too few batches to tell."
    around_workers = _advise_on_loop(totals, slowest, busy)
    if around_workers is not None:
        return around_workers
    whose = "the workers' time" if totals.options.num_workers else "the loading time"
    lead = f"{_subject(slowest, totals)} takes {spent[slowest] / busy:.0%} of {whose}"
    if not totals.options.num_workers:
        return f"{lead}: {_add_workers()}."
    if slowest in ("collate", "send"):
        return f"{lead}: return fewer and smaller arrays, or collate them more cheaply."
    is_plain = isinstance(route, Unsupported)
    remedy = ({**_SAMPLE_REMEDIES, **remedies} if is_plain else remedies).get(slowest)
    if totals.cpu < min(busy, count_cores() * totals.elapsed) / 2:
        if is_plain and totals.options.backend == "thread":
            remedy = "raise num_workers if that is for data, or set backend='process'"
        return f"{lead}, and they mostly wait: {remedy or 'raise num_workers'}."
    return _advise_on_work(totals, slowest, route, lead, remedy)


def _advise_on_loop(totals: StatsCollector, slowest: str, busy: float) -> str | None:
    """Return None if the trouble lies in what the workers do, for `busy` seconds in all."""
    options = totals.options
    is_idle = busy < options.num_workers * totals.elapsed / 2
    if is_idle and totals.startup > max(0.5, totals.span / 4) and not options.persistent:
        return "Starting the workers takes much of the time: set persistent_workers=True."
    if slowest == LOOP and totals.waited >= _KEEPING_UP * totals.span:
        return f"The loop itself is the slowest part, but it still waits: {_add_workers()}."
    if slowest == LOOP:
        return "The loop itself is the slowest part, and the loader keeps up, so change nothing."
    if slowest == "batch_transform":
        return "The loop waits for batch_transform and the copy to the device: speed those up."
    if is_idle:
        return (
            "The workers are idle most of the time: use larger batches, a faster sampler, "
            "or a higher prefetch_factor if some samples are much slower than others."
        )
    return None


def _advise_on_work(
    totals: StatsCollector, slowest: str, route: str | Unsupported, lead: str, remedy: str | None
) -> str:
    """The workers keep their cores busy."""
    # The tuned path saves the Python around the steps, and does nothing for a slow step.
    if isinstance(route, Unsupported) and route.remedy and slowest in ("dataset", OTHER):
        return f"To take the tuned path, {route.remedy}."
    workers = totals.options.num_workers
    cores = count_cores()
    if workers < cores:
        return f"{lead}: raise num_workers from {workers} towards this machine's {cores} cores."
    if remedy:
        return f"{lead}: {remedy}."
    if _is_step(slowest, totals) and slowest not in (FUSED, OTHER):
        return f"{lead}: make it cheaper, run it on smaller images, or move it to batch_transform."
    return f"{lead} and every core has a worker: make it cheaper, or use more cores."


def _add_workers() -> str:
    return f"set num_workers={min(count_cores(), 8)}, so that batches load while the loop works"


def _is_step(name: str, totals: StatsCollector) -> bool:
    return name not in totals.stage_seconds and name not in (READ, DECODE)


def _subject(name: str, totals: StatsCollector) -> str:
    if name == OTHER:
        return "The dataset's own code, outside its transform,"
    if name == READ:
        return "The read stage, which gets the files from storage,"
    return f"The step '{name}'" if _is_step(name, totals) else f"The {name} stage"
