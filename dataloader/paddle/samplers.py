"""Samplers that take the same draws from NumPy's global generator as Paddle's."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import paddle
import paddle.io as base
from numpy.typing import NDArray

from dataloader.core.options import check_count
from dataloader.core.stored import Stored
from dataloader.generic.datasets import FrameworkSubclassMixin
from dataloader.sampling import balanced, blocks, buckets, groups, sharding
from dataloader.sampling.keys import as_ints, count_batches, in_batches
from dataloader.sampling.trainers import TrainerSamplerRules

_T = TypeVar("_T")


def require(condition: Any, problem: str) -> None:
    """Raise as Paddle's assertions do, so that `except AssertionError` keeps working."""
    if not condition:
        raise AssertionError(problem)


class Sampler(FrameworkSubclassMixin, base.Sampler[_T]):
    """The base of samplers. A subclass defines `__iter__`, and `__len__` if it can.

    Args:
        data_source: The dataset, which is kept as an attribute.
    """


class SequenceSampler(base.SequenceSampler, Sampler[int], Stored):
    """Yield every index of a dataset, in order.

    Args:
        data_source: The dataset, or anything else with its length.
    """


class RandomSampler(base.RandomSampler, Sampler[int], Stored):
    """Yield the indices of a dataset in a random order.

    Args:
        data_source: The dataset, or anything else with its length.
        replacement: Whether each index is drawn independently, so that some repeat.
        num_samples: The number of indices in an epoch. By default it is the dataset's length.
        generator: A Python generator whose values are taken in place of random ones.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement must be True or False, not {replacement!r}")
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        if num_samples is None and not len(data_source):
            raise ValueError("cannot shuffle an empty dataset")
        if check_count("num_samples", len(self), 1) > len(data_source) and not replacement:
            raise ValueError(
                f"cannot draw {len(self)} of {len(data_source)} samples without replacement"
            )

    def __iter__(self) -> Iterator[int]:
        if self.generator:
            yield from islice(self.generator, self.num_samples)
        else:
            yield from as_ints(self._draw())

    def _draw(self) -> NDArray[Any]:
        return np.random.choice(len(self.data_source), int(self.num_samples), self.replacement)


class WeightedRandomSampler(base.WeightedRandomSampler, Sampler[int], Stored):
    """Draw indices at random, each as likely as its weight says.

    Args:
        weights: A weight for each sample. They need not add up to 1. Each row of a table is drawn
            from in turn.
        num_samples: The number of indices to draw.
        replacement: Whether an index may be drawn more than once.
    """

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement must be True or False, not {replacement!r}")
        self.weights = weights
        self.replacement = replacement
        self.num_samples = check_count("num_samples", num_samples, 1)

    def __iter__(self) -> Iterator[int]:
        rows = self._rows()
        count = self.num_samples
        require(np.isfinite(rows).all() and rows.min() >= 0, "weights must be finite and 0 or more")
        least = 1 if self.replacement else count
        require(np.count_nonzero(rows, axis=1).min() >= least, f"{least} weights must be above 0")
        drawn = [np.random.choice(len(r), count, self.replacement, r / r.sum()) for r in rows]
        return as_ints(np.concatenate(drawn))

    def __len__(self) -> int:
        return self.num_samples * len(self._rows())

    def _rows(self) -> NDArray[Any]:
        rows = np.atleast_2d(np.asarray(self.weights))
        require(rows.ndim == 2, f"weights must have one or two dimensions, not {rows.ndim}")
        return rows


class SubsetRandomSampler(base.SubsetRandomSampler, Sampler[int], Stored):
    """Yield the given indices in a random order.

    Args:
        indices: The indices to shuffle.
    """

    def __init__(self, indices: Sequence[int]) -> None:
        if not len(indices):
            raise ValueError("SubsetRandomSampler needs at least one index")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        yield from (self.indices[at] for at in as_ints(paddle.randperm(len(self)).numpy()))


class BlockShuffleSampler(blocks.BlockShuffleSampler, Sampler[int]):
    __doc__ = blocks.BlockShuffleSampler.__doc__


class ShardedSampler(sharding.ShardedSampler, Sampler[Any]):
    __doc__ = sharding.ShardedSampler.__doc__


class BucketBatchSampler(buckets.BucketBatchSampler, Sampler[list[int]]):
    __doc__ = buckets.BucketBatchSampler.__doc__


class GroupedBatchSampler(groups.GroupedBatchSampler, Sampler[list[int]]):
    __doc__ = groups.GroupedBatchSampler.__doc__


class BalancedBatchSampler(balanced.BalancedBatchSampler, Sampler[list[int]]):
    __doc__ = balanced.BalancedBatchSampler.__doc__


class BatchSampler(base.BatchSampler, Sampler[Sequence[int]], Stored):
    """Group the indices of a dataset, or those of another sampler, into batches.

    Args:
        dataset: The dataset. Give either this or `sampler`.
        sampler: Any iterable of indices.
        shuffle: Whether each pass over `dataset` has a new random order.
        batch_size: The number of indices in a batch.
        drop_last: Whether to leave out a last batch that is too small.
    """

    _acc_steps = 1  # Paddle's auto-parallel engine raises this to merge batches.

    def __init__(
        self,
        dataset: Any = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        require((dataset is None) != (sampler is None), "pass either a dataset or a sampler")
        require(not isinstance(dataset, base.IterableDataset), "a stream has no indices to batch")
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        else:
            require(isinstance(sampler, Iterable), f"the sampler {sampler!r} is not iterable")
            require(not shuffle, "a sampler decides the order itself, so leave out shuffle")
        self.sampler = sampler
        self._configure(batch_size, shuffle, drop_last)

    def _configure(self, batch_size: int, shuffle: bool, drop_last: bool) -> None:
        valid = isinstance(batch_size, int | np.integer) and batch_size > 0
        require(valid, f"batch_size must be an integer of at least 1, not {batch_size!r}")
        for name, flag in (("shuffle", shuffle), ("drop_last", drop_last)):
            require(isinstance(flag, bool), f"{name} must be True or False, not {flag!r}")
        self.batch_size = int(batch_size)
        self.shuffle = shuffle
        self.drop_last = drop_last


class DistributedBatchSampler(BatchSampler, base.DistributedBatchSampler):
    """Yield one rank's batches of indices.

    Each shuffled pass moves `epoch` on, which alone decides the order.

    Args:
        dataset: The dataset, or anything else with its length.
        batch_size: The number of indices in one rank's batch.
        num_replicas: The number of ranks. By default it is that of the job.
        rank: The number of this rank. By default the job says which it is.
        shuffle: Whether each epoch has a new random order.
        drop_last: Whether to leave out a last batch that is too small.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self._configure(batch_size, shuffle, drop_last)
        group = paddle.distributed.ParallelEnv
        self.nranks = group().nranks if num_replicas is None else num_replicas
        self.local_rank = group().local_rank if rank is None else rank
        require(
            0 <= self.local_rank < self.nranks,
            f"there is no rank {self.local_rank} among {self.nranks} replicas",
        )
        self.dataset = dataset
        self.epoch = 0
        self.num_samples = count_batches(len(dataset), self.nranks, drop_last=False)
        self.total_size = self.num_samples * self.nranks

    def __iter__(self) -> Iterator[list[int]]:
        order = self._shuffle(self.nranks)
        ranks = self.nranks
        # The ranks take whole batches in turn, and then equal parts of what is left.
        whole = len(order) - len(order) % (ranks * self.batch_size)
        turns = order[:whole].reshape(-1, ranks, self.batch_size)[:, self.local_rank]
        share = np.append(turns, np.split(order[whole:], ranks)[self.local_rank])
        yield from in_batches(as_ints(share), self.batch_size * self._acc_steps, self.drop_last)

    def _shuffle(self, ranks: int) -> NDArray[Any]:
        """Return the epoch's order for all ranks, padded from its start."""
        size = len(self.dataset)
        order = np.arange(count_batches(size, ranks, drop_last=False) * ranks) % max(size, 1)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        return order


def _is(value: Any, ours: type) -> bool:
    """Whether the value has exactly this type, or that of its namesake in Paddle."""
    return type(value) in (ours, getattr(base, ours.__name__))


class PaddleSamplerRules(TrainerSamplerRules):
    def unbatch(self, batch_sampler: Any) -> Any:
        is_stock = _is(batch_sampler, BatchSampler) and batch_sampler._acc_steps == 1
        return batch_sampler.sampler if is_stock else None

    def is_stock(self, sampler: Any) -> bool:
        drawn = _is(sampler, RandomSampler) and not sampler.generator
        return drawn or _is(sampler, SequenceSampler)

    def shuffles(self, sampler: Any) -> bool | None:
        return _is(sampler, RandomSampler) if self.is_stock(sampler) else None

    def seek(self, sampler: Any, start: int) -> Iterator[Any]:
        if self.shuffles(sampler):
            yield from as_ints(RandomSampler._draw(sampler)[start:])
        else:
            yield from range(start, len(sampler))

    def remainder(self, sampler: Any, world_size: int, taken: int) -> NDArray[Any]:
        if not _is(sampler, DistributedBatchSampler):
            return np.asarray(super().remainder(sampler, world_size, taken))
        return DistributedBatchSampler._shuffle(sampler, world_size)[world_size * taken :]
