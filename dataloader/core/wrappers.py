"""The one way to look through `Subset`, `ConcatDataset` and the other wrappers of datasets.

Wrappers are known by the names and homes of their classes, so no framework is imported. A *stock*
wrapper has exactly such a class, and its keys can be followed. A subclass is the user's code: it
still shows which datasets it holds, but it may do anything with a key.
"""

import operator
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from dataloader.core.imports import is_library_module
from dataloader.core.references import attributes

_T = TypeVar("_T")
_SOME_PARTS = 32


class Wrapping(Enum):
    SUBSET = auto()
    CONCATENATION = auto()
    MIXTURE = auto()
    OTHER = auto()  # A key does not lead to just one part.


_WRAPPINGS = {
    "Subset": Wrapping.SUBSET,
    "ConcatDataset": Wrapping.CONCATENATION,
    "MixedDataset": Wrapping.MIXTURE,
    "ChainDataset": Wrapping.OTHER,
    "StackDataset": Wrapping.OTHER,
    "ComposeDataset": Wrapping.OTHER,
}


def is_stock(kind: type, framework: str | None = None) -> bool:
    """Whether a class is a framework's or this library's. By default any framework counts."""
    module = kind.__module__
    if framework is None:
        return module.startswith(("torch.", "paddle.")) or is_library_module(module)
    if module.startswith(f"dataloader.{framework}."):
        return is_library_module(module)
    return module.startswith(f"{framework}.")


def stock_wrapping(dataset: Any, framework: str | None = None) -> Wrapping | None:
    return _wrapping_of_class(type(dataset), framework)


def wrapping_of(dataset: Any) -> Wrapping | None:
    """Unlike `stock_wrapping`, this answers for a subclass too."""
    if attributes(dataset).keys().isdisjoint(("dataset", "datasets")):
        return None
    return next(filter(None, map(_wrapping_of_class, type(dataset).__mro__)), None)


def _wrapping_of_class(kind: type, framework: str | None = None) -> Wrapping | None:
    wrapping = _WRAPPINGS.get(kind.__name__)
    if wrapping is Wrapping.MIXTURE:  # No framework has one, and ours serves them all.
        return wrapping if is_library_module(kind.__module__) else None
    return wrapping if wrapping is not None and is_stock(kind, framework) else None


def parts_of(dataset: Any) -> list[Any]:
    """Return the datasets in a wrapper or in a subclass of one. Any other dataset has none."""
    wrapping = wrapping_of(dataset)
    if wrapping is None:
        return []
    if wrapping is Wrapping.SUBSET:
        return [getattr(dataset, "dataset", None)]
    parts = getattr(dataset, "datasets", None)
    if isinstance(parts, dict):
        return list(parts.values())
    # A generator of parts must not be used up here.
    return list(parts) if isinstance(parts, Collection) else []


def set_parts(wrapper: Any, parts: list[Any]) -> None:
    """Put other datasets in the places of those that `parts_of` gives."""
    state = vars(wrapper)
    if wrapping_of(wrapper) is Wrapping.SUBSET:
        (state["dataset"],) = parts
    elif isinstance(state["datasets"], dict):
        state["datasets"] = dict(zip(state["datasets"], parts, strict=True))
    elif isinstance(state["datasets"], tuple):
        state["datasets"] = tuple(parts)
    else:
        state["datasets"] = parts


def is_stock_wrapper(dataset: Any, framework: str | None = None) -> bool:
    return stock_wrapping(dataset, framework) is not None and bool(parts_of(dataset))


def is_frameworks_chain(dataset: Any) -> bool:
    kind = type(dataset)
    is_ours = is_library_module(kind.__module__)
    return kind.__name__ == "ChainDataset" and is_stock(kind) and not is_ours


def passes_keys_on(dataset: Any, framework: str | None = None) -> bool:
    """Whether it is a stock wrapper that hands each key to one of its parts."""
    return stock_wrapping(dataset, framework) not in (None, Wrapping.OTHER)


def datasets_in(
    dataset: Any, enters: Callable[[Any], bool] | None = None, most_parts: int | None = None
) -> Iterator[Any]:
    """Yield the dataset, and then those in each of its parts. Checkpoints rely on this order."""
    yield dataset
    if enters is not None and not enters(dataset):
        return
    parts = parts_of(dataset)
    for part in evenly(parts, most_parts) if most_parts else parts:
        yield from datasets_in(part, enters, most_parts)


def some_datasets_in(dataset: Any) -> Iterator[Any]:
    """Do as `datasets_in`, but take only a sample of very many parts."""
    return datasets_in(dataset, most_parts=_SOME_PARTS)


def innermost(dataset: Any, enters: Callable[[Any], bool]) -> list[Any]:
    """List, once each, the datasets at which a walk through some kind of wrappers ends."""
    return _distinct(each for each in datasets_in(dataset, enters) if not enters(each))


def sources_of(dataset: Any, framework: str | None = None) -> list[Any]:
    """List every dataset that `find_sample` may return."""
    return innermost(dataset, partial(passes_keys_on, framework=framework))


def epoch_listeners(dataset: Any) -> list[Any]:
    """Find the datasets to be told the epoch. A wrapper with `set_epoch` passes it on itself."""
    return innermost(dataset, lambda each: not callable(getattr(each, "set_epoch", None)))


def without_subsets(dataset: Any, framework: str) -> tuple[Any, list[Sequence[Any]]]:
    """Return the dataset inside the outer stock subsets, and the indices of each of those."""
    lookups = []
    while stock_wrapping(dataset, framework) is Wrapping.SUBSET:
        lookups.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, lookups


def follow_key(dataset: Any, key: Any, framework: str | None = None) -> tuple[Any, Any]:
    """Return the dataset within the stock wrappers that has a key, and its key."""
    while True:
        wrapping = stock_wrapping(dataset, framework)
        if wrapping is Wrapping.SUBSET:
            key = dataset.indices[key]
            dataset = dataset.dataset
        elif wrapping is Wrapping.CONCATENATION:
            part, key = locate(dataset.cumulative_sizes, key)
            dataset = dataset.datasets[part]
        elif wrapping is Wrapping.MIXTURE:
            dataset, key = dataset._loader_locate(key)
        else:
            return dataset, key


def find_sample(dataset: Any, key: Any) -> tuple[Any, Any]:
    """Do as `follow_key`, but stay at the outer dataset with a key that leads nowhere."""
    try:
        return follow_key(dataset, key)
    except Exception:  # Loading the key will say what is wrong with it.
        return dataset, key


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


def evenly(items: Sequence[_T], most: int) -> Sequence[_T]:
    """Return up to `most` evenly spaced items."""
    return items[:: -(-len(items) // most) or 1]


def _distinct(datasets: Iterable[Any]) -> list[Any]:
    return list({id(each): each for each in datasets}.values())
