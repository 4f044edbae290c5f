"""The one change that would help a loop most, and why.

An option comes before any change to the user's code, unless that promises far more.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from dataloader.core.machine import count_cores
from dataloader.core.steps import DECODE, OTHER, READ, is_fused
from dataloader.core.unsupported import Unsupported
from dataloader.stats.collector import StatsCollector
from dataloader.stats.cores import in_cores
from dataloader.stats.options_advice import LACKS_CORES, Change, changes_of_options
from dataloader.stats.workload import STAGED, Forecast

LOOP = "loop"
KEEPING_UP = 0.05  # The loop may wait this share of the time.

WORTH_IT = 1.1
_COST_OF_AN_EDIT = 2  # An edit has to promise this many times the speed that an option adds.
_MOSTLY = 0.5
_NOTABLE = 0.25
_AT_HALF = "With half of that time, the loop should be about {gain} as fast."
_EDITS = {
    READ: "Move the files to faster storage",
    DECODE: "Store the images smaller, or as baseline JPEG files",
    "collate": "Return fewer and smaller arrays, or collate them more cheaply",
    "send": "Return fewer and smaller arrays",
    "pin": "Return fewer and smaller arrays",
}


class Advice(NamedTuple):
    text: str
    gain: float = 1.0
    arguments: Mapping[str, object] = {}


def find_bottleneck(totals: StatsCollector, spent: Mapping[str, float]) -> str:
    """`spent` has the seconds of each stage, or of its steps if they are known, slowest first."""
    if not totals.span or not spent:
        return ""
    if totals.waited < KEEPING_UP * totals.span:
        return LOOP
    if spent.get(STAGED, 0.0) > 0.75 * totals.span:
        return STAGED
    slowest = _slowest(spent)
    # Without workers, the loop and the loading take turns.
    is_inline = not totals.options.num_workers
    return LOOP if is_inline and totals.span - totals.waited > spent.get(slowest, 0.0) else slowest


def advise(
    totals: StatsCollector, spent: Mapping[str, float], forecast: Forecast, remedy: str | None
) -> Advice:
    """`remedy` says what the cache needs, if there is one. It is empty if none would help."""
    if not totals.span or not forecast.loading:
        return Advice("There were too few batches to tell what would help.")
    keeps_up = totals.waited < KEEPING_UP * totals.span
    option = _best(changes_of_options(totals, spent, forecast, remedy))
    edit = None if keeps_up else _best(_edits(totals, spent, forecast))
    if option is not None and edit is not None:
        is_worth_editing = edit.gain - 1 > _COST_OF_AN_EDIT * (option.gain - 1)
        option = None if is_worth_editing else option
    change = option or edit
    if change is None and keeps_up:
        return Advice("The loop itself is the slowest part, so change nothing in the loader.")
    causes = "" if keeps_up else f" {_causes(totals, spent, forecast)}"
    if change is None and not forecast.has_seen_cores:
        return Advice(f"The loop was too short to tell whether more workers would help.{causes}")
    if change is None:
        return Advice(f"No option would gain a tenth on this machine.{causes}")
    return Advice(change.describe() + causes, change.gain, change.arguments)


def _best(changes: Iterator[Change]) -> Change | None:
    worthwhile = (change for change in changes if change.gain >= WORTH_IT)
    return max(worthwhile, key=attrgetter("gain"), default=None)


def _edits(
    totals: StatsCollector, spent: Mapping[str, float], forecast: Forecast
) -> Iterator[Change]:
    now = forecast.now
    if now.staged:
        faster = replace(now, staged=now.staged / 2)
        action = "Speed up batch_transform, or the copy to the device"
        yield Change(action, forecast.gain(faster), _AT_HALF)
    if _is_crowded_out(forecast):
        alone = replace(now, cores=count_cores())
        yield Change("Give the job cores that nothing else uses", forecast.gain(alone))
    if now.workers and forecast.unexplained > _MOSTLY * totals.elapsed:
        yield Change(
            "Use larger batches, a faster sampler, or a higher prefetch_factor if some samples "
            "are much slower than others",
            totals.elapsed / (totals.elapsed - forecast.unexplained / 2),
            "The workers are idle most of the time. With half as much of that, the loop should "
            "be about {gain} as fast.",
        )
    slowest = _slowest(spent)
    edit = _edit_of(slowest, totals)
    if edit is not None and spent[slowest] >= _NOTABLE * forecast.loading:
        left = 1 - spent[slowest] / forecast.loading / 2
        faster = replace(
            now, running=now.running * left, blocked=now.blocked * left, locked=now.locked * left
        )
        yield Change(edit, forecast.gain(faster), _AT_HALF)


def _edit_of(name: str, totals: StatsCollector) -> str | None:
    """Return None for work that is ours, or that the user could hardly make cheaper."""
    route = totals.route
    is_tuned = not isinstance(route, Unsupported)
    if is_fused(name) or (is_tuned and name not in (*_EDITS, "target_transform")):
        return None
    if name == DECODE and totals.images.read + totals.images.hits >= totals.images.opened:
        return None
    if name in _EDITS:
        return _EDITS[name]
    if isinstance(route, Unsupported) and route.remedy and name in route.reason:
        return route.remedy[0].upper() + route.remedy[1:]
    if _is_step(name, totals) and name != OTHER:
        return f"Make '{name}' cheaper, run it on smaller images, or move it to batch_transform"
    return "Make the dataset's own code cheaper"


def _causes(totals: StatsCollector, spent: Mapping[str, float], forecast: Forecast) -> str:
    slowest = _slowest(spent)
    share = spent[slowest] / forecast.loading
    sentences = [f"{_subject(slowest, totals)} takes {share:.0%} of the loading time."]
    if forecast.now.starting >= _NOTABLE * totals.elapsed:
        once = ", which happens only once" if totals.options.persistent else ""
        sentences.insert(0, f"The start of the workers took {forecast.now.starting:.2f} s{once}.")
    shares = forecast.shares
    if shares.queued >= LACKS_CORES:
        why = "so more workers would not help"
        if _is_crowded_out(forecast):
            why = f"as other work keeps {in_cores(round(forecast.taken_cores, 1))} busy"
        sentences.append(f"Loading waits for a core for {shares.queued:.0%} of its time, {why}.")
    if forecast.now.blocked >= _NOTABLE * forecast.loading:
        is_storage = spent.get(READ, 0.0) >= _MOSTLY * forecast.now.blocked
        what = (
            "storage" if is_storage else "something else than a core, such as a lock or a server,"
        )
        waiting = forecast.now.blocked / forecast.loading
        sentences.append(f"It waits for {what} for {waiting:.0%} of its time.")
    return " ".join(sentences)


def _is_crowded_out(forecast: Forecast) -> bool:
    is_taken = forecast.taken_cores >= _NOTABLE * count_cores()
    return is_taken and forecast.shares.queued >= LACKS_CORES


def _slowest(spent: Mapping[str, float]) -> str:
    return next((name for name in spent if name != STAGED), "")


def _is_step(name: str, totals: StatsCollector) -> bool:
    return name not in totals.stage_seconds and name not in (READ, DECODE)


def _subject(name: str, totals: StatsCollector) -> str:
    if name == OTHER:
        return "The dataset's own code, outside its transform,"
    if name == READ:
        return "The read stage, which gets the files from storage,"
    return f"The step '{name}'" if _is_step(name, totals) else f"The {name} stage"
