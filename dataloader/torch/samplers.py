"""Samplers that take the same draws from a generator as torch's, and so give the same order."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

import torch
import torch.utils.data as base

from dataloader.core.options import check_count
from dataloader.core.order import as_ints, count_batches, in_batches

_T_co = TypeVar("_T_co", covariant=True)


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


class Sampler(base.Sampler[_T_co]):
    """An order of keys. Subclasses define `__iter__`, and `__len__` if they can."""


class SequentialSampler(Sampler[int], base.SequentialSampler):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int], base.RandomSampler):
    """`num_samples` random indices: shuffled passes, or independent draws with `replacement`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement must be True or False, not {replacement!r}")
        self.data_source = data_source
        self.replacement = replacement
        self.generator = generator
        self._num_samples = num_samples
        if len(data_source) == 0:
            raise ValueError("cannot shuffle an empty dataset")
        check_count("num_samples", self.num_samples, 1)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        generator = self.generator
        if generator is None:
            generator = torch.Generator().manual_seed(draw_seed(None))
        size, device = len(self.data_source), generator.device
        step = 32 if self.replacement else size
        # The last round may want nothing. It still draws, or the generator would lag torch's.
        for left in range(self.num_samples, -1, -step):
            if self.replacement:
                drawn = torch.randint(size, (min(left, step),), generator=generator, device=device)
            else:
                drawn = torch.randperm(size, generator=generator, device=device)[:left]
            yield from as_ints(drawn)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]], base.BatchSampler):
    """Another sampler's keys, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last must be True or False, not {drop_last!r}")
        self.sampler = sampler
        self.batch_size = check_count("batch_size", batch_size, 1)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        samples = len(self.sampler)  # type: ignore[arg-type]
        return count_batches(samples, self.batch_size, self.drop_last)
