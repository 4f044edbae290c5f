"""Small tools for runs of keys."""

import copy
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any


def as_ints(numbers: Any) -> Iterator[int]:
    """Iterate over an array or tensor, without a Python object for all its items at once."""
    for start in range(0, len(numbers), 4096):
        yield from numbers[start : start + 4096].tolist()


def from_runs(runs: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """Unlike `itertools.chain`, this gives a generator, as torch's samplers do."""
    for keys in runs:
        yield from keys


def in_batches(keys: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(keys)
    while len(batch := list(islice(rest, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def copy_keys(batch: Any) -> Any:
    """Copy the keys, as a sampler may refill one list. `__getitems__` may rely on its type."""
    if type(batch) is list or not isinstance(batch, Sized):
        return list(batch)
    return batch.clone() if hasattr(batch, "clone") else copy.copy(batch)


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)
