"""What `stats()` says about a cache: its hits, or what one would save and need."""

from collections.abc import Mapping
from typing import NamedTuple

from dataloader.core.machine import free_memory
from dataloader.core.steps import DECODE, READ
from dataloader.core.unsupported import Unsupported
from dataloader.stats.collector import StatsCollector
from dataloader.stats.workload import STAGED

_LEAST_SHARE = 0.25
_LEAST_BYTES = 4096  # Smaller images are decoded as quickly as they are looked up.
_BYTES_PER_SECOND = 4e9  # A cache is read at about this rate.
_SHARE_OF_MEMORY = 0.25  # This is a cache's default budget.


class Saving(NamedTuple):
    """What a cache would do for one loop, from its second epoch on."""

    decoding: float  # These two are seconds.
    reading: float
    samples: int  # The cache would need these bytes for this many samples.
    bytes: float
    fitting: float  # This share of that fits into the default budget in memory.


def share_of_hits(totals: StatsCollector) -> float:
    """A dataset of ours asks the cache once for each sample, and others as often as they decode."""
    images = totals.images
    asks_by_sample = totals.cached_samples or not isinstance(totals.route, Unsupported)
    asked = images.looked_up + (totals.samples if asks_by_sample else 0)
    return min(max((totals.cached_samples + images.hits) / max(asked, 1), 0.0), 1.0)


def has_cache(totals: StatsCollector) -> bool:
    is_used = totals.images.cache_bytes or totals.cached_samples
    return totals.options.cache is not None or bool(is_used) or "cache" in totals.stage_seconds


def find_saving(totals: StatsCollector, spent: Mapping[str, float]) -> Saving | None:
    each = totals.budget.bytes_per_sample
    if not totals.circumstances.is_batched:  # What was measured is a whole item.
        each *= totals.batches / max(totals.samples, 1)
    if each < _LEAST_BYTES:
        return None
    samples = max(totals.circumstances.length, 0) or totals.samples
    missed = each * totals.samples * (1.0 - share_of_hits(totals))
    # The user's own code still reads its files.
    reading = 0.0 if isinstance(totals.route, Unsupported) else spent.get(READ, 0.0)
    decoding = max(spent.get(DECODE, 0.0) - missed / _BYTES_PER_SECOND, 0.0)
    return Saving(
        decoding=0.0 if totals.circumstances.is_remote else decoding,  # That cache keeps files.
        reading=reading,
        samples=samples,
        bytes=each * samples,
        fitting=min(free_memory() * _SHARE_OF_MEMORY / (each * samples or 1.0), 1.0),
    )


def describe_saving(totals: StatsCollector, spent: Mapping[str, float]) -> str:
    """Return nothing if there is a cache, or if one would save little."""
    saving = None if has_cache(totals) else find_saving(totals, spent)
    busy = sum(spent.values()) - spent.get(STAGED, 0.0)
    if saving is None or not busy or saving.decoding < _LEAST_SHARE * busy:
        return ""
    return (
        f"A cache would save about {saving.decoding / busy:.0%} of the loading time from the "
        f"second epoch on, and need up to {in_bytes(saving.bytes)} for {saving.samples:,} samples."
    )


def in_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.0f} kB"
