"""The datasets inside the frameworks' wrappers. These go by name, so no framework is imported."""

import operator
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from dataloader._imports import is_library_module
from dataloader.core.references import attributes

_T = TypeVar("_T")

_COMBINERS = {"ConcatDataset", "ChainDataset", "StackDataset", "ComposeDataset"}


def is_stock(kind: type) -> bool:
    return kind.__module__.startswith(("torch.", "paddle.")) or is_library_module(kind.__module__)


def parts_of(dataset: Any) -> list[Any]:
    """Return the datasets in a wrapper or in a subclass of one. Any other dataset has none."""
    if attributes(dataset).keys().isdisjoint(("dataset", "datasets")):
        return []
    names = {kind.__name__ for kind in type(dataset).__mro__ if is_stock(kind)}
    if "Subset" in names:
        return [getattr(dataset, "dataset", None)]
    parts = getattr(dataset, "datasets", None) if names & _COMBINERS else None
    # A generator of parts must not be used up here.
    if not isinstance(parts, Collection):
        return []
    return list(parts.values() if isinstance(parts, dict) else parts)


def is_stock_wrapper(dataset: Any) -> bool:
    return is_stock(type(dataset)) and bool(parts_of(dataset))


def evenly(items: Sequence[_T], most: int) -> Sequence[_T]:
    """Return up to `most` evenly spaced items."""
    return items[:: -(-len(items) // most) or 1]


def datasets_in(dataset: Any) -> Iterator[Any]:
    """Yield the dataset and those that are wrapped in it, or of very many a sample."""
    yield dataset
    for part in evenly(parts_of(dataset), 32):
        yield from datasets_in(part)


def sources_of(dataset: Any) -> list[Any]:
    """List every dataset that `find_sample` may return."""
    kind = type(dataset)
    if not is_stock(kind) or kind.__name__ not in ("Subset", "ConcatDataset"):
        return [dataset]
    found = (source for part in parts_of(dataset) for source in sources_of(part))
    return list({id(source): source for source in found}.values())


def epoch_listeners(dataset: Any) -> list[Any]:
    """Find the datasets to be told the epoch. A wrapper with `set_epoch` passes it on itself."""
    if callable(getattr(dataset, "set_epoch", None)):
        return [dataset]
    if not (parts := parts_of(dataset)):
        return []
    found = (listener for part in parts for listener in epoch_listeners(part))
    return list({id(listener): listener for listener in found}.values())


def locate(ends: Sequence[int], index: Any) -> tuple[int, int]:
    """Find the part that holds a sample, and the index in it. `ends` are the running lengths."""
    at = operator.index(index)
    at += ends[-1] if at < 0 else 0
    if not 0 <= at < ends[-1]:
        problem = f"index {index} is out of range for {ends[-1]} samples"
        if at < 0:
            raise ValueError(f"{problem}: absolute value of index should not exceed dataset length")
        raise IndexError(problem)
    part = bisect_right(ends, at)
    return part, at - (ends[part - 1] if part else 0)


def find_sample(dataset: Any, key: Any) -> tuple[Any, Any]:
    """Return the dataset within stock subsets and concatenations that has a key, and its key."""
    with suppress(Exception):  # Loading the key will say what is wrong with it.
        while is_stock(kind := type(dataset)):
            if kind.__name__ == "Subset":
                dataset, key = dataset.dataset, dataset.indices[key]
            elif kind.__name__ == "ConcatDataset":
                part, key = locate(dataset.cumulative_sizes, key)
                dataset = dataset.datasets[part]
            else:
                break
    return dataset, key
