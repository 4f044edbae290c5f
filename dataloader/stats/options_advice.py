"""The options that would speed a loop up. None of them touches the user's dataset."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from dataloader.core.ranks import cores_of_rank
from dataloader.core.unsupported import Unsupported
from dataloader.stats.cache_advice import find_saving, in_bytes, share_of_hits
from dataloader.stats.collector import StatsCollector
from dataloader.stats.workload import Forecast, Workload
from dataloader.workers import fusing

LACKS_CORES = 0.15  # Workers that wait this share of their time for a core have too few.

_MOSTLY_CACHED = 0.9
_MOSTLY_BLOCKED = 0.3
_CHEAP = 4  # A batch is very cheap if it loads within this many times its exchange.
_NEARLY_BEST = 0.95
_MOST_BLOCKED_WORKERS = 4  # Storage seldom serves more than this many times the requests at once.
_SECONDS_TO_FORK = 0.05  # A worker process takes about this long to start, warm up and end.
_SENDING = 0.05  # A worker process needs about this share more, to send its batches.


class Change(NamedTuple):
    action: str  # This is a sentence without its full stop.
    gain: float
    promise: str = "The loop should then be about {gain} as fast."
    arguments: Mapping[str, object] = {}  # A loader's own arguments make this change.

    def describe(self) -> str:
        return f"{self.action}. {self.promise.replace('{gain}', f'{self.gain:.1f}x')}"


def changes_of_options(
    totals: StatsCollector, spent: Mapping[str, float], forecast: Forecast, remedy: str | None
) -> Iterator[Change]:
    """`remedy` says what the cache needs, if there is one. It is empty if none would help."""
    found = (
        more_workers(totals, forecast),
        _no_workers(totals, forecast),
        _cache(totals, spent, forecast, remedy),
        _persistent_workers(totals, forecast),
        _processes(totals, forecast),
    )
    return filter(None, found)


def more_workers(totals: StatsCollector, forecast: Forecast) -> Change | None:
    now = forecast.now
    # Each worker of a stream that never asks for its share may be reading all of it.
    may_repeat = totals.circumstances.is_stream and not totals.is_shared_out
    if (may_repeat and now.workers > 1) or forecast.shares.queued >= LACKS_CORES:
        return None
    is_blocked = now.blocked >= _MOSTLY_BLOCKED * forecast.loading
    if not is_blocked and not forecast.has_seen_cores:
        return None
    most = 2 * now.workers if totals.options.backend == "ray" else cores_of_rank()
    if is_blocked:
        most = max(most, _MOST_BLOCKED_WORKERS * max(now.workers, 1))
    # A worker without a batch is of no use, but a loop that was left early says nothing of that.
    if totals.circumstances.length == totals.samples:
        most = min(most, totals.batches)
    counts = range(now.workers + 1, ceil(most) + 1)
    gains = {count: forecast.gain(_with_workers(totals, now, count)) for count in counts}
    if not gains:
        return None
    count = next(n for n, gain in gains.items() if gain >= _NEARLY_BEST * max(gains.values()))
    promise = Change._field_defaults["promise"]
    if is_blocked:
        promise = "If what they wait for keeps up, the loop should then be about {gain} as fast."
    elif _would_begin_to_fuse(totals):
        promise = "The loop should then be about {gain} as fast, and more if it loads images."
    if count > cores_of_rank():
        promise += " As they mostly wait, it does no harm that they outnumber the cores."
    if may_repeat and count > 1:
        action = (
            "Have the stream yield only its worker's share, if it does not yet use "
            f"get_worker_info(), and set num_workers={count} in the script"
        )
        return Change(action, gains[count], promise)
    return Change(_how_to_set_workers(count), gains[count], promise, {"num_workers": count})


def _how_to_set_workers(count: int) -> str:
    return f"Set num_workers={count}, or pass --workers {count} to dataloader run"


def _no_workers(totals: StatsCollector, forecast: Forecast) -> Change | None:
    """A very cheap batch costs more to hand over than to load."""
    now = forecast.now
    if not now.workers or totals.images or forecast.loading > _CHEAP * now.exchanging:
        return None
    # With such batches, what the model does not explain is spent on handing them over too.
    gain = totals.elapsed / (replace(now, workers=0, locked=0.0).seconds() + now.exchanging / 2)
    promise = "Handing these small batches over costs more than it saves, so the loop should then"
    return Change(_how_to_set_workers(0), gain, f"{promise} be about {{gain}} as fast.")


def _with_workers(totals: StatsCollector, now: Workload, count: int) -> Workload:
    changed = replace(now, workers=count)
    if not isinstance(totals.route, Unsupported) or totals.options.backend == "thread":
        return changed
    if not now.workers:
        changed = replace(changed, running=now.running * (1 + _SENDING))
    if totals.options.persistent:
        return changed
    # A loop that is under way has yet to spread its start over the rest of the epoch.
    done = min(totals.samples / (totals.circumstances.length or totals.samples or 1), 1.0)
    forking = _SECONDS_TO_FORK * (count - now.workers) * done
    return replace(changed, starting=now.starting + forking)


def _would_begin_to_fuse(totals: StatsCollector) -> bool:
    is_as_written = isinstance(totals.route, Unsupported) and not fusing.fuses_without_workers
    return is_as_written and totals.options.fuse and not totals.options.num_workers


def _cache(
    totals: StatsCollector, spent: Mapping[str, float], forecast: Forecast, remedy: str | None
) -> Change | None:
    saving = find_saving(totals, spent)
    if saving is None or share_of_hits(totals) >= _MOSTLY_CACHED or remedy == "":
        return None
    promise = "Later epochs should then be about {gain} as fast"
    gain = forecast.gain(_without(forecast, saving.decoding, saving.reading))
    if remedy is not None:
        return Change(remedy[0].upper() + remedy[1:], gain, f"{promise}.")
    if totals.circumstances.is_remote:
        return Change("Pass cache=FOLDER to the dataset", gain, f"{promise}.")
    size = f"The cache needs up to {in_bytes(saving.bytes)}"
    if saving.fitting < 1:
        action = _how_to_cache(totals, "cache=FOLDER", "--cache=FOLDER")
        return Change(action, gain, f"{promise}, if the disk keeps up. {size}.")
    action = _how_to_cache(totals, "cache='memory'", "--cache")
    return Change(action, gain, f"{promise}. {size}.", {"cache": "memory"})


def _how_to_cache(totals: StatsCollector, argument: str, flag: str) -> str:
    if totals.circumstances.is_foreign:
        return f"Pass {flag} to dataloader run"
    return f"Pass {argument} to the loader, or {flag} to dataloader run"


def _without(forecast: Forecast, decoding: float, reading: float) -> Workload:
    """The workers' waits are taken to be for reading, as far as that has taken as long."""
    now = forecast.now
    unqueued = 1.0 - forecast.shares.queued
    blocked = min(reading * unqueued, now.blocked)
    running = min((decoding + reading) * unqueued - blocked, now.running)
    return replace(now, running=now.running - running, blocked=now.blocked - blocked)


def _persistent_workers(totals: StatsCollector, forecast: Forecast) -> Change | None:
    if totals.options.persistent or totals.options.shares_dataset:
        return None
    return Change(
        "Set persistent_workers=True",
        forecast.gain(replace(forecast.now, starting=0.0)),
        "Later epochs need not start workers, and should then be about {gain} as fast.",
        {"persistent_workers": True},
    )


def _processes(totals: StatsCollector, forecast: Forecast) -> Change | None:
    now = forecast.now
    if not now.locked or not isinstance(totals.route, Unsupported):
        return None
    return Change(
        "Set backend='process'",
        forecast.gain(replace(now, locked=0.0, running=now.running * (1 + _SENDING))),
        "The threads wait for the GIL, so the loop may then be up to {gain} as fast.",
        {"backend": "process"},
    )
