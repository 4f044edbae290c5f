"""Samplers that take the same draws from a generator as torch's, and so give the same order."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
import torch.utils.data as base

from dataloader.core.options import check_positive
from dataloader.core.stored import Keys, Stored
from dataloader.generic.datasets import FrameworkSubclassMixin
from dataloader.sampling import balanced, blocks, buckets, groups, sharding
from dataloader.sampling.keys import as_ints, count_batches, from_runs, in_batches
from dataloader.sampling.ranked import follows_loader
from dataloader.sampling.samplers import EpochListener
from dataloader.sampling.trainers import is_called_by_accelerate_shard

if TYPE_CHECKING:  # With a default, a `DistributedSampler` needs no annotation.
    import typing_extensions

    _T_co = typing_extensions.TypeVar("_T_co", covariant=True, default=Any)
else:
    _T_co = TypeVar("_T_co", covariant=True)

_MOST_WEIGHTS = 2**24  # `torch.multinomial` takes this many.


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def _not_boolean(name: str, value: Any) -> str:
    return f"{name} should be a boolean value, but got {name}={value!r}: pass True or False"


class Sampler(FrameworkSubclassMixin, base.Sampler[_T_co]):
    """The base of samplers. A subclass defines `__iter__`, and `__len__` if it can."""


class StockSampler(EpochListener):
    """Lightning tells the epoch to a sampler and never to the loader, which reads it from here."""

    def __iter__(self) -> Iterator[Any]:
        return from_runs(self._runs_from(0))

    def _runs_from(self, start: int) -> Iterable[Iterable[Any]]:
        """Give the keys from `start` on in runs, one for each draw from the generator."""
        raise NotImplementedError


class SequentialSampler(StockSampler, base.SequentialSampler, Sampler[int]):
    """Yield every index of a dataset, in order.

    Args:
        data_source: The dataset, or anything else with its length.
    """

    __iter__ = base.SequentialSampler.__iter__  # Unlike a generator, its result can be pickled.

    def _runs_from(self, start: int) -> Iterable[Iterable[int]]:
        return [range(start, len(self.data_source))]


class RandomSampler(StockSampler, base.RandomSampler, Sampler[int]):
    """Yield the indices of a dataset in a random order.

    Args:
        data_source: The dataset, or anything else with its length.
        replacement: Whether each index is drawn independently, so that some repeat.
        num_samples: The number of indices in an epoch. By default it is the dataset's length.
        generator: The torch generator to draw from. By default the global one decides.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(_not_boolean("replacement", replacement))
        self.data_source = data_source
        self.replacement = replacement
        self.generator = generator
        self._num_samples = num_samples
        if num_samples is None and len(data_source) == 0:
            raise ValueError(
                "cannot shuffle an empty dataset: num_samples should be a positive integer value, "
                "but got num_samples=0"
            )
        check_positive("num_samples", self.num_samples)

    def _runs_from(self, start: int) -> Iterator[Iterable[int]]:
        generator = self.generator
        if generator is None:
            generator = torch.Generator().manual_seed(draw_seed(None))
        size = len(self.data_source)
        device = generator.device
        if size == 0:
            raise ValueError("cannot shuffle an empty dataset")
        step = 32 if self.replacement else size
        # The last round may want nothing. It still draws, or the generator would lag torch's.
        for left in range(self.num_samples, -1, -step):
            if self.replacement:
                drawn = torch.randint(size, (min(left, step),), generator=generator, device=device)
            else:
                drawn = torch.randperm(size, generator=generator, device=device)[:left]
            yield as_ints(drawn[start:])
            start = max(start - len(drawn), 0)


class SubsetRandomSampler(StockSampler, base.SubsetRandomSampler, Sampler[int]):
    """Yield the given indices in a random order.

    Args:
        indices: The indices to shuffle.
        generator: The torch generator to draw from. By default the global one decides.
    """

    def _runs_from(self, start: int) -> Iterator[Iterable[int]]:
        order = torch.randperm(len(self.indices), generator=self.generator)
        yield map(self.indices.__getitem__, as_ints(order[start:]))


class WeightedRandomSampler(StockSampler, base.WeightedRandomSampler, Sampler[int]):
    """Draw indices at random, each as likely as its weight says.

    Args:
        weights: A weight for each sample. They need not add up to 1.
        num_samples: The number of indices to draw.
        replacement: Whether an index may be drawn more than once.
        generator: The torch generator to draw from. By default the global one decides.
    """

    def __init__(
        self,
        weights: Sequence[float],
        num_samples: int,
        replacement: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise ValueError(_not_boolean("replacement", replacement))
        self.weights = torch.as_tensor(weights, dtype=torch.float64)
        if self.weights.ndim != 1:
            raise ValueError(
                f"weights should be a 1d sequence, not of shape {tuple(self.weights.shape)}"
            )
        self.num_samples = check_positive("num_samples", num_samples)
        self.replacement = replacement
        self.generator = generator

    def _runs_from(self, start: int) -> Iterator[Iterable[int]]:
        count = self.num_samples
        generator = self.generator
        draw = torch.multinomial if len(self.weights) <= _MOST_WEIGHTS else _draw_from_many
        yield as_ints(draw(self.weights, count, self.replacement, generator=generator)[start:])


def _draw_from_many(
    weights: torch.Tensor, count: int, replacement: bool, generator: torch.Generator | None
) -> torch.Tensor:
    """Do as `torch.multinomial`, which refuses this many weights."""
    if not (weights.min() >= 0 and 0 < weights.sum(dtype=torch.float64) < torch.inf):
        raise ValueError("weights must be finite and not negative, and one must be above 0")
    if replacement:
        ends = weights.cumsum(0, dtype=torch.float64)
        places = ends.new_empty(count).uniform_(generator=generator)
        # No place is 0 or beyond the last end, so a weight of 0 is never hit.
        return torch.searchsorted(ends, (1 - places) * ends[-1])
    if count > len(weights):
        raise ValueError(f"cannot draw {count} of {len(weights)} samples without replacement")
    # Each sample waits for a time that falls with its weight, and the first to arrive are taken.
    waits = torch.empty_like(weights, dtype=torch.float64).exponential_(generator=generator)
    return (weights / waits).topk(count).indices


class DistributedSampler(StockSampler, base.DistributedSampler[_T_co], Sampler[_T_co]):
    """Yield one rank's share of a dataset.

    This library's loaders reshuffle it for each epoch, unless you call `set_epoch` yourself.

    Args:
        dataset: The dataset, or anything else with its length.
        num_replicas: The number of ranks. By default it is that of the process group.
        rank: The number of this rank. By default the process group says which it is.
        shuffle: Whether each epoch has a new random order.
        seed: With the epoch, this decides the order. It must be the same on every rank.
        drop_last: Make the ranks' shares equal by leaving samples out, not by repeating some.
        pad: If false, each sample comes exactly once, and the shares may differ by one.
    """

    pad = True

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        pad: bool = True,
    ) -> None:
        group = torch.distributed
        if (num_replicas is None or rank is None) and not group.is_available():
            raise RuntimeError(
                "Requires distributed package to be available, or else num_replicas and rank"
            )
        self.num_replicas = group.get_world_size() if num_replicas is None else num_replicas
        self.rank = group.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"Invalid rank {self.rank}: rank must be from 0 to {self.num_replicas - 1}"
            )
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas
        if not pad:
            if drop_last:
                raise ValueError("pad=False gives every sample once, so leave out drop_last")
            self.pad = False
            self.total_size = len(dataset)
            self.num_samples = len(range(self.rank, len(dataset), self.num_replicas))

    def _runs_from(self, start: int) -> Iterable[Iterable[Any]]:
        size = len(self.dataset)  # type: ignore[arg-type]
        if self.total_size < size - (self.num_replicas - 1) * self.drop_last:
            raise AssertionError("the dataset has grown since its DistributedSampler was made")
        places = torch.arange(self.num_samples, device="cpu") * self.num_replicas + self.rank
        places %= max(size, 1)  # The padding starts the order again.
        if self.shuffle:
            generator = torch.Generator().manual_seed(self.seed + self.epoch)
            places = torch.randperm(size, generator=generator, device="cpu")[places]
        return [as_ints(places[start:])]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose order the next pass has.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        super().set_epoch(epoch)
        self.epoch = epoch


class BlockShuffleSampler(blocks.BlockShuffleSampler, base.DistributedSampler[int], Sampler[int]):
    # Lightning shares any sampler out among the ranks, unless it is a `DistributedSampler`.
    __doc__ = blocks.BlockShuffleSampler.__doc__
    shuffle = True

    def __iter__(self) -> Iterator[int]:
        _check_shared_once(self.num_replicas)
        yield from super().__iter__()


class ShardedSampler(sharding.ShardedSampler, base.DistributedSampler[Any], Sampler[Any]):
    __doc__ = sharding.ShardedSampler.__doc__

    def __iter__(self) -> Iterator[Any]:
        _check_shared_once(self.num_replicas)
        yield from super().__iter__()


class BucketBatchSampler(buckets.BucketBatchSampler, Sampler[list[int]]):
    __doc__ = buckets.BucketBatchSampler.__doc__

    def __iter__(self) -> Iterator[list[int]]:
        _check_batches_shared_once()
        yield from super().__iter__()


class GroupedBatchSampler(groups.GroupedBatchSampler, Sampler[list[int]]):
    __doc__ = groups.GroupedBatchSampler.__doc__

    def __iter__(self) -> Iterator[list[int]]:
        _check_batches_shared_once()
        yield from super().__iter__()


class BalancedBatchSampler(balanced.BalancedBatchSampler, Sampler[list[int]]):
    __doc__ = balanced.BalancedBatchSampler.__doc__

    def __iter__(self) -> Iterator[list[int]]:
        _check_batches_shared_once()
        yield from super().__iter__()


class SharedOutKeys(SequentialSampler, base.DistributedSampler[int]):
    """The `sampler` of a loader whose `batch_sampler` is shared out.

    Its type makes Lightning leave the loader as it is, and the loader passes its epoch on.
    To predict, Lightning builds a batch sampler anew around this, so it gives that one's keys.
    """

    _stored_as: ClassVar[Keys] = {"_keys": "keys"}

    _keys: Any = None

    def __init__(self, dataset: Any, keys: Any = None) -> None:
        super().__init__(dataset)
        self._keys = keys

    def __iter__(self) -> Iterator[int]:
        return super().__iter__() if self._keys is None else iter(self._keys)

    def __len__(self) -> int:
        return super().__len__() if self._keys is None else len(self._keys)


def default_sampler(dataset: Any, batch_sampler: Any) -> SequentialSampler:
    if follows_loader(batch_sampler):
        return SharedOutKeys(dataset)
    keys = getattr(batch_sampler, "sampler", None)
    if follows_loader(keys):
        return SharedOutKeys(dataset, keys)
    return SequentialSampler(dataset)


def _check_shared_once(num_replicas: int) -> None:
    if num_replicas > 1 and is_called_by_accelerate_shard():
        raise ValueError(
            "accelerate would share this rank's samples out again, and most would be lost: "
            "pass num_replicas=1, or use dataloader.integrations.prepare"
        )


def _check_batches_shared_once() -> None:
    if is_called_by_accelerate_shard():
        raise ValueError(
            "accelerate would share these batches out again, and lose some: leave out "
            "num_replicas, and use dataloader.integrations.prepare"
        )


class NoKeys(StockSampler, Sampler[None]):
    """The `sampler` attribute of a loader over an iterable dataset."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


class BatchSampler(base.BatchSampler, Sampler[list[int]], Stored):
    """Group the indices of another sampler into batches.

    Args:
        sampler: Any iterable of indices.
        batch_size: The number of indices in a batch.
        drop_last: Whether to leave out a last batch that is too small.
    """

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        if not isinstance(drop_last, bool):
            raise ValueError(_not_boolean("drop_last", drop_last))
        self.sampler = sampler
        self.batch_size = check_positive("batch_size", batch_size)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)
