"""A report's plain values as lines of text."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from dataloader.stats.cache_advice import in_bytes

Values = Mapping[str, Any]  # `Stats.to_dict` gives these.

_LEAST_FOR_IMAGE = 1e-4  # A dataset that takes fewer seconds for a sample opens no images.
_SHOWN_STEPS = 6
_NOTABLE_WAIT = 0.05
_NOTABLE_COPY = 50e6  # Any worker copies some megabytes of Python's own objects.


def lines_of(stats: Values) -> Iterator[str]:
    yield from filter(None, (stats["verdict"], stats["advice"]))
    yield f"{stats['path']} path ({stats['detail']}), {stats['backend']} backend"
    if stats["images_per_second"]:
        details = (_rate, _stages, _steps, _waits, _images, _cache, _turned_off, _limits, _memory)
        yield from filter(None, (detail(stats) for detail in details))


def _rate(stats: Values) -> str:
    first = f"the first came after {stats['first_batch_seconds']:.2f} s"
    if stats["unit"] == "item":
        return (
            f"{stats['samples']:,} items, each of which may be a whole batch, at "
            f"{stats['images_per_second']:,.0f} items/s; {first}"
        )
    batches = f"{stats['batches']:,} batch{'' if stats['batches'] == 1 else 'es'}"
    rate = f"{stats['images_per_second']:,.0f} samples/s"
    return f"{stats['samples']:,} samples at {rate}, in {batches}; {first}"


def _stages(stats: Values) -> str:
    return stats["stages"] and f"per {stats['unit']}: {_listed(stats['stages'].items())}"


def _steps(stats: Values) -> str:
    whole = "dataset" if "dataset" in stats["stages"] else "transform"
    return stats["steps"] and f"in {whole}: {_listed(islice(stats['steps'].items(), _SHOWN_STEPS))}"


def _listed(times: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {seconds * 1e6:,.0f} us" for name, seconds in times)


def _waits(stats: Values) -> str:
    for_core = stats["core_wait_share"]
    other = stats["other_wait_share"]
    if (for_core or 0.0) + other < _NOTABLE_WAIT:
        return ""
    if for_core is None:
        return f"of the loading time: {other:.0%} waiting for a core, storage or anything else"
    return (
        f"of the loading time: {for_core:.0%} waiting for a core, "
        f"{other:.0%} for storage or anything else"
    )


def _images(stats: Values) -> str:
    may_have_images = stats["stages"].get("dataset", _LEAST_FOR_IMAGE) >= _LEAST_FOR_IMAGE
    if not (stats["read_share"] or stats["fused_share"] or (stats["obstacle"] and may_have_images)):
        return ""
    shares = []
    if stats["read_share"] or stats["obstacle"]:  # Otherwise the images may have no files.
        shares.append(f"{stats['read_share']:.0%} of those opened were read by our readers")
    if stats["fused_share"]:
        shares.append(f"{stats['fused_share']:.0%} of the transform's calls were fused")
    line = f"images: {', and '.join(shares)}"
    return f"{line}; first obstacle: {stats['obstacle']}" if stats["obstacle"] else line


def _cache(stats: Values) -> str:
    if not (stats["cached_share"] or stats["cache_bytes"]):
        is_the_advice = "cache" in stats["advice"]
        return "" if is_the_advice else str(stats["cache_advice"])
    size = f" of {in_bytes(stats['cache_bytes'])}" if stats["cache_bytes"] else ""
    return f"{stats['cached_share']:.0%} of the images came from the cache{size}"


def _turned_off(stats: Values) -> str:
    names = ", ".join(stats["turned_off"])
    return names and f"turned off, as trial images differ: {names}"


def _limits(stats: Values) -> str:
    limits = "; ".join(stats["limits"])
    return limits and f"what limits the gain over torch: {limits}"


def _memory(stats: Values) -> str:
    if stats["copied_bytes"] < _NOTABLE_COPY:
        return ""
    return (
        f"memory: a worker has copied {in_bytes(stats['copied_bytes'])} of the training process's "
        "memory by copy-on-write. If that grows, keep the dataset's rows in a SharedList or in "
        "NumPy arrays, since reading a list of Python objects copies it"
    )
