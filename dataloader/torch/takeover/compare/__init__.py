"""`dataloader run --compare`: torch's loader against ours, before a loader's first loop."""

import sys
import weakref
from dataclasses import replace
from functools import partial
from multiprocessing.managers import BaseProxy
from statistics import mean
from typing import Any, Protocol

from dataloader.core.errors import escaped
from dataloader.core.options import LoaderOptions, chosen_extras
from dataloader.core.references import references_of
from dataloader.core.worker_info import get_worker_info
from dataloader.engine.base import loops_of
from dataloader.engine.config import length_of
from dataloader.engine.loops import LoaderLoops
from dataloader.torch import handover
from dataloader.torch.takeover.compare import differences
from dataloader.torch.takeover.compare.copies import CopyFailed, in_copy
from dataloader.torch.takeover.compare.outcome import Comparison
from dataloader.torch.takeover.compare.trials import Recording, Trial
from dataloader.workers.fetch import count_listed

_MOST_COMPARED = 5  # Some programs make a loader for each step.
_NOT_TORCHS = ("batch_transform", "device", "on_error", "seed")


class Listener(Protocol):
    def note_start(self, loader: Any) -> None: ...

    def note_comparison(self, loader: Any, comparison: Comparison) -> None: ...


class Comparer:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._seen: weakref.WeakSet[LoaderLoops] = weakref.WeakSet()
        self._compared: set[tuple[Any, ...]] = set()

    def before_loop(self, loader: Any) -> None:
        if get_worker_info() is not None or loops_of(loader) in self._seen:
            return
        self._seen.add(loops_of(loader))
        # A trainer may make a new loader around the same dataset for each epoch.
        dataset = loader.dataset
        likeness = id(dataset), type(dataset), loader.batch_size, loader.num_workers
        if likeness in self._compared or len(self._compared) > _MOST_COMPARED:
            return
        self._compared.add(likeness)
        if len(self._compared) > _MOST_COMPARED:
            comparison = _declined(f"Only the first {_MOST_COMPARED} loaders are compared.")
        else:
            self._listener.note_start(loader)
            comparison = compare(loader)
        self._listener.note_comparison(loader, comparison)


def compare(loader: Any) -> Comparison:
    refusal = _find_refusal(loader)
    if refusal is not None:
        return _declined(refusal)
    try:
        comparison = _compare(loader)
    except (CopyFailed, OSError) as error:
        how = str(error) if isinstance(error, CopyFailed) else f"could not start: {error}"
        return _declined(f"The trial, which runs in a fork of the script, {escaped(how)[:500]}.")
    extras = chosen_extras(loader)
    return replace(comparison, left_out=tuple(name for name in _NOT_TORCHS if name in extras))


def _declined(reason: str) -> Comparison:
    return Comparison("not compared", reason)


def _find_refusal(loader: Any) -> str | None:
    if sys.platform != "linux":
        return "That needs Linux."
    obstacle = handover.find_obstacle(loader)
    if obstacle is not None:
        return f"torch's own iterator serves this loader, as {obstacle}."
    if loader.num_workers and chosen_extras(loader).get("backend") == "ray":
        return "A fork of the script cannot start Ray's workers."
    if any(issubclass(type(each.value), BaseProxy) for each in references_of(loader.dataset)):
        return (
            "The dataset holds an object of a multiprocessing manager, which a trial could change."
        )
    return None


def _compare(loader: Any) -> Comparison:
    has_cache = LoaderOptions.of(loader).cache is not None
    theirs = in_copy(Trial(loader, is_ours=False).record)
    ours = in_copy(partial(Trial(loader, is_ours=True, has_cache=has_cache).record, theirs))
    difference = differences.describe(theirs, ours)
    count = min(len(theirs.batches), len(ours.batches))
    if difference is not None:
        comparison = Comparison(*differences.explain(loader, theirs, ours, difference), count)
    elif count:
        comparison = Comparison("equal", _describe_equal(theirs), count)
    else:
        return _declined(escaped(f"With either loader, the loop {theirs.ending} at once."))
    if not count or "raises" in theirs.ending + ours.ending:
        return comparison
    return _with_rates(comparison, loader, theirs, has_cache)


def _describe_equal(recording: Recording) -> str:
    count = len(recording.batches)
    text = f"The first {count:,} batches have" if count > 1 else "The first batch has"
    text += " the same bits"
    unread = {each.field for batch in recording.batches for each in batch if each.mark is None}
    if unread:
        text += f", apart from field {min(unread)}, which cannot be read"
    if recording.ending.startswith("raises"):
        text += f". Neither loader was timed, since the loop then {recording.ending}"
    return escaped(f"{text}.")


def _with_rates(
    comparison: Comparison, loader: Any, theirs: Recording, has_cache: bool
) -> Comparison:
    """Both are timed on files that have just been read, so neither warms them for the other."""
    size = _samples_per_batch(loader, theirs.keys)

    def rate(is_ours: bool, has_cache: bool = False) -> float:
        return (size or 1) * in_copy(partial(Trial(loader, is_ours, has_cache).time, theirs.keys))

    return replace(
        comparison,
        unit="sample" if size else "item",
        torch_rate=rate(is_ours=False),
        rate=rate(is_ours=True),
        cached_rate=rate(is_ours=True, has_cache=True) if has_cache and theirs.keys else None,
    )


def _samples_per_batch(loader: Any, keys: list[Any]) -> float:
    """Return 0 if that is not known."""
    if not keys:
        return loader.batch_size or 0
    return float(mean(map(count_listed if loader.batch_sampler is None else length_of, keys)))
