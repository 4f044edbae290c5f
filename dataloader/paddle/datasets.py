"""Datasets for the Paddle front. They inherit from their namesakes in Paddle, and add what differs.

Where Paddle refuses an argument with an AssertionError, so do they.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar

import paddle
import paddle.io as base

from dataloader.core.abilities import Abilities, HasAbilities
from dataloader.core.classes import require_same_numbers
from dataloader.core.stored import Stored
from dataloader.core.wrappers import locate, sources_of
from dataloader.generic.datasets import FrameworkSubclassMixin, split
from dataloader.sampling.clocks import refuse_split
from dataloader.streams import mixture, sharded
from dataloader.vision import shard_dataset as shards
from dataloader.vision.image_list import ImageList

_T = TypeVar("_T")


class Dataset(FrameworkSubclassMixin, base.Dataset[_T]):
    """The base of datasets that look samples up by index.

    A subclass defines `__getitem__` and `__len__`. It may set `thread_safe = True` to have
    threads load its samples instead of processes.
    """


class IterableDataset(Dataset[_T], base.IterableDataset[_T]):
    """The base of datasets that are a stream of samples.

    A subclass defines `__iter__`. Each worker calls that, so use `get_worker_info` there to yield
    only that worker's share.
    """


class ImageListDataset(ImageList, Dataset[tuple[Any, Any]]):
    __doc__ = ImageList.__doc__


class ShardDataset(shards.ShardDataset, Dataset[tuple[Any, Any]]):
    __doc__ = shards.ShardDataset.__doc__


class ShardedStream(sharded.ShardedStream, IterableDataset[Any]):
    __doc__ = sharded.ShardedStream.__doc__


class MixedStream(mixture.MixedStream, IterableDataset[Any]):
    __doc__ = mixture.MixedStream.__doc__


class MixedDataset(mixture.MixedDataset, Dataset[Any]):
    __doc__ = mixture.MixedDataset.__doc__
    _loader_stream_class = MixedStream


class TensorDataset(base.TensorDataset, Dataset[Any], HasAbilities, Stored):
    """A dataset whose sample `i` is row `i` of each tensor.

    Args:
        tensors: A list of tensors with equally many rows.
    """

    def __init__(self, tensors: Sequence[Any]) -> None:
        if not paddle.in_dynamic_mode():
            raise RuntimeError("TensorDataset needs dynamic mode")
        _require_equal("the tensors", [tensor.shape[0] for tensor in tensors])
        self.tensors = tensors

    def _loader_abilities(self) -> Abilities:
        return _TensorAbilities(self)


class _TensorAbilities(Abilities):
    def is_library_code(self) -> bool:
        """Threads also suit tensors on a GPU, which a forked worker could not read."""
        return type(self.dataset) is TensorDataset


class ComposeDataset(base.ComposeDataset, Dataset[Any], Stored):
    """A dataset whose sample `i` is one flat tuple of the fields of sample `i` of several others.

    Args:
        datasets: Datasets that are equally long.
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _checked(self, datasets, streams=False)
        _require_equal("the datasets", [len(part) for part in self.datasets])

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        samples = [part[idx] for part in self.datasets]
        return tuple(chain(*(s if isinstance(s, list | tuple) else [s] for s in samples)))


class ChainDataset(base.ChainDataset, IterableDataset[Any], Stored):
    """A stream that yields the samples of several others, one after another.

    Args:
        datasets: Iterable datasets.
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _checked(self, datasets, streams=True)


class ConcatDataset(base.ConcatDataset[_T], Dataset[_T], Stored):
    """A dataset that has the samples of several others, one after another.

    Args:
        datasets: Datasets with `__getitem__` and `__len__`.
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _checked(self, datasets, streams=False)
        require_same_numbers(each for part in self.datasets for each in sources_of(part))
        self.cumulative_sizes = self.cumsum(self.datasets)

    def __getitem__(self, idx: int) -> Any:
        part, at = locate(self.cumulative_sizes, idx)
        return self.datasets[part][at]


class Subset(base.Subset[_T], Dataset[_T], Stored):
    """A dataset that has some of the samples of another.

    Args:
        dataset: The whole dataset.
        indices: The indices to keep, in their new order.
    """


def random_split(
    dataset: Any, lengths: Sequence[int | float], generator: Any = None
) -> list[Subset[Any]]:
    """Split a dataset at random, and return a `Subset` for each part.

    Args:
        dataset: The dataset to split.
        lengths: The parts' numbers of samples, or their shares, which add up to 1.
        generator: It is not used. As in Paddle, `paddle.seed` decides the split.
    """
    refuse_split(dataset)
    cuts = split(len(dataset), lengths)
    order = paddle.randperm(len(dataset)).tolist()
    return [Subset(dataset, order[cut]) for cut in cuts]


def _checked(owner: object, datasets: Iterable[Any], streams: bool) -> list[Any]:
    name = type(owner).__name__
    found = list(datasets)
    if not found:
        raise AssertionError(f"{name} needs at least one dataset")
    for part in found:
        if isinstance(part, base.IterableDataset) != streams:
            kind = "iterable" if streams else "map-style"
            raise AssertionError(f"{name} takes {kind} datasets, not {type(part).__name__}")
    return found


def _require_equal(what: str, lengths: list[int]) -> None:
    if len(set(lengths)) > 1:
        raise AssertionError(f"{what} must be equally long, but have lengths {lengths}")
