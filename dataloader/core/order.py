"""The order of samples, without a framework."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from dataloader.core.errors import DataLoaderError
from dataloader.core.task import draw_seed


def in_batches(keys: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(keys)
    while len(batch := list(islice(rest, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


def as_ints(numbers: Any) -> Iterator[int]:
    """The items of an array or tensor, without a Python object for all of them at once."""
    for start in range(0, len(numbers), 4096):
        yield from numbers[start : start + 4096].tolist()


@dataclass(eq=False)
class Indices:
    """Every index of a dataset once."""

    dataset: Sized
    shuffle: bool

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        return self.keys_from(0)

    def keys_from(self, start: int) -> Iterator[int]:
        if self.shuffle:
            yield from as_ints(np.random.default_rng(draw_seed()).permutation(len(self))[start:])
        else:
            yield from range(start, len(self))


@dataclass(eq=False)
class Batches:
    """A sampler's keys, grouped."""

    sampler: Any
    batch_size: int
    drop_last: bool

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)


class Orders:
    """What resuming knows about a front's stock samplers. Any other is run from its start."""

    generator = "numpy"  # the global one that they draw from

    def unbatch(self, order: Any) -> Any:
        """The sampler inside a stock batch sampler."""
        return order.sampler if type(order) is Batches else None

    def is_stock(self, sampler: Any) -> bool:
        return type(sampler) is Indices

    def shuffles(self, sampler: Any) -> bool | None:
        return sampler.shuffle if type(sampler) is Indices else None

    def seek(self, sampler: Any, start: int) -> Iterator[Any]:
        """A stock sampler's keys from the one at `start` on. It draws nothing before the first."""
        yield from sampler.keys_from(start)

    def remainder(self, sampler: Any, world: int, taken: int) -> Any:
        """An array of the epoch's keys that are left when `world` ranks have each taken some."""
        raise DataLoaderError(
            f"cannot resume {type(sampler).__name__} with another number of ranks than {world}"
        )
