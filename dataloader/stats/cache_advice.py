"""What `stats()` says about a cache: its hits, or what one would save and need."""

from collections.abc import Mapping

from dataloader.core.steps import DECODE
from dataloader.core.unsupported import Unsupported
from dataloader.stats.collector import StatsCollector

_LEAST_SHARE = 0.25
_LEAST_BYTES = 4096  # Smaller images are decoded as quickly as they are looked up.
_BYTES_PER_SECOND = 4e9  # A cache is read at about this rate.


def share_of_hits(totals: StatsCollector) -> float:
    """A dataset of ours asks the cache once for each sample, and others as often as they decode."""
    images = totals.images
    asks_by_sample = totals.cached_samples or not isinstance(totals.route, Unsupported)
    asked = images.looked_up + (totals.samples if asks_by_sample else 0)
    return min(max((totals.cached_samples + images.hits) / max(asked, 1), 0.0), 1.0)


def describe_saving(totals: StatsCollector, spent: Mapping[str, float]) -> str:
    """Return nothing if there is a cache, or if one would save little."""
    each = totals.budget.bytes_per_sample
    needed = each * totals.samples
    if totals.options.cache is not None or totals.images.cache_bytes or each < _LEAST_BYTES:
        return ""
    busy = sum(spent.values()) - spent.get("batch_transform", 0.0)
    saved = spent.get(DECODE, 0.0) - needed / _BYTES_PER_SECOND
    if not busy or saved < _LEAST_SHARE * busy:
        return ""
    return (
        f"A cache would save about {saved / busy:.0%} of the loading time from the second epoch "
        f"on, and need up to {in_bytes(needed)} for these {totals.samples:,} samples: pass "
        "cache='memory', or --cache to dataloader run."
    )


def in_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.0f} kB"
