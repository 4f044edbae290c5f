"""Mixtures of datasets. One of map-style datasets is map-style, and any other is a stream."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

from dataloader.core.classes import require_same_numbers
from dataloader.core.options import check_count
from dataloader.core.passes import present_pass
from dataloader.core.rows import row_number
from dataloader.core.seeds import mix_seed
from dataloader.core.stored import Keys
from dataloader.core.wrappers import sources_of
from dataloader.sampling.clocks import Clock, RankClock
from dataloader.streams.base import EpochDataset, SeatedStream
from dataloader.streams.mixing import Mixing
from dataloader.streams.sharded import ShardedStream, problem_of_source
from dataloader.streams.source import is_function, is_map_style
from dataloader.streams.weights import Weights, check_weights, shuffled


class _Mixture(EpochDataset):
    _stored_as: ClassVar[Keys] = {
        "_loader_weights": "weights",
        "_loader_seed": "seed",
        "_loader_length": "length",
        "_loader_draws": None,
    }

    def __init__(self, datasets: Any, weights: Any, length: int | None, seed: int) -> None:
        if not isinstance(datasets, list | tuple):
            raise TypeError(f"datasets must be a list of them, not a {type(datasets).__name__}")
        if not datasets:
            raise ValueError("datasets is empty: a MixedDataset needs at least one")
        self.datasets = tuple(datasets)
        self._loader_weights = check_weights(weights, len(datasets))
        self._loader_length = None if length is None else check_count("length", length, 1)
        self._loader_seed = check_count("seed", seed, 0)
        for number, (dataset, weight) in enumerate(zip(datasets, self.weights, strict=True)):
            problem = problem_of_source(dataset)
            if problem:
                raise TypeError(f"datasets[{number}] {problem}")
            if weight and is_map_style(dataset) and not len(dataset):
                raise ValueError(f"datasets[{number}] is empty, so its weight must be 0")
        require_same_numbers(each for part in datasets for each in sources_of(part))

    @property
    def weights(self) -> tuple[float, ...]:
        """The weight of each dataset, as it was given."""
        return self._loader_weights

    @cached_property
    def _loader_draws(self) -> Weights:
        return Weights(self._loader_weights)

    def _loader_describe(self, parts: Sequence[Any]) -> str:
        return (
            f"MixedDataset of {list(parts)}, weights={list(self.weights)}, "
            f"length={self._loader_length}, seed={self._loader_seed}"
        )


class MixedDataset(_Mixture):
    """A dataset that draws from several others, in given proportions.

    Each is gone through in a random order before any of its samples comes again, and the next epoch
    carries on from there. So an index stands for another sample in each epoch. If one of the
    datasets is a stream, so is the mixture.

    Args:
        datasets: A list of datasets.
        weights: A weight for each. They need not add up to 1.
        length: The number of samples in an epoch, of all ranks together. By default it is the sum
            of the datasets' lengths, and streams go on until each has been read to its end.
        seed: This decides the order within each dataset. It must be the same on every rank.

    Example:
        >>> from dataloader import MixedDataset
        >>> mixture = MixedDataset([["common"] * 1000, ["rare"]], [3, 1], length=4)
        >>> sorted(mixture)
        ['common', 'common', 'common', 'rare']
    """

    _stored_as: ClassVar[Keys] = {"_loader_sizes": "sizes"}

    def __new__(cls, datasets: Any = (), *arguments: Any, **options: Any) -> Any:
        stream_class = vars(cls).get("_loader_stream_class")  # The user's subclass has none.
        if stream_class is not None and _has_stream(datasets):
            return stream_class(datasets, *arguments, **options)
        return super().__new__(cls)

    def __init__(
        self,
        datasets: Sequence[Any],
        weights: Sequence[float],
        *,
        length: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(datasets, weights, length, seed)
        if _has_stream(datasets):
            raise TypeError(f"{type(self).__name__} is map-style, so datasets cannot have a stream")
        weighted = zip(datasets, self.weights, strict=True)
        self._loader_sizes = tuple(len(each) if weight else 0 for each, weight in weighted)
        self._loader_clock = Clock(self._loader_describe(self._loader_sizes))

    def __len__(self) -> int:
        return self._loader_length or sum(self._loader_sizes)

    def __getitem__(self, index: int) -> Any:
        dataset, key = self._loader_locate(index)
        return dataset[key]

    def _loader_locate(self, index: Any) -> tuple[Any, int]:
        """Return the dataset that has this epoch's sample, and the sample's index there."""
        told = present_pass.value
        epoch = self._loader_clock.epoch if told is None else told.epoch
        return self._loader_draw(epoch * len(self) + row_number(index, len(self)))

    def _loader_draw(self, number: int) -> tuple[Any, int]:
        part, earlier = self._loader_draws.draw(number)
        dataset = self.datasets[part]
        if isinstance(dataset, MixedDataset):
            return dataset._loader_draw(earlier)
        size = self._loader_sizes[part]
        lap, place = divmod(earlier, size)
        return dataset, shuffled(place, size, mix_seed(self._loader_seed, part, lap))


class MixedStream(_Mixture, SeatedStream):
    """What `MixedDataset` returns if one of its datasets is a stream."""

    _stored_as: ClassVar[Keys] = {"_loader_streams": "streams"}

    def __init__(
        self,
        datasets: Sequence[Any],
        weights: Sequence[float],
        *,
        length: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(datasets, weights, length, seed)
        clocks = [each._loader_clock for each in datasets if isinstance(each, ShardedStream)]
        # The datasets that say nothing of ranks follow the one that is shared among the most.
        widest = max(clocks, key=lambda clock: clock._num_replicas != 1, default=None)
        ranks = (widest._num_replicas, widest._rank) if widest else (None, None)
        self._loader_streams = tuple(_as_sharded(each, *ranks) for each in datasets)
        parts = [each._loader_clock.description for each in self._loader_streams]
        self._loader_clock = RankClock(self._loader_describe(parts), *ranks, seed)

    def __len__(self) -> int:
        if self._loader_length is None:
            raise TypeError("a mixture of streams has a length only if it is given one")
        return -(-self._loader_length // self.num_replicas)

    def __iter__(self) -> Iterator[Any]:
        told, seat = self._loader_begin_pass()
        for number, dataset in enumerate(self.datasets):
            is_known = isinstance(dataset, ShardedStream) or is_map_style(dataset)
            if seat.ranks > 1 and not (is_known or is_function(dataset)):
                raise ValueError(
                    f"there are {seat.ranks} ranks, and datasets[{number}] may or may not take its "
                    "own rank's share. Pass ShardedStream([dataset]) if every rank gets all of "
                    "it, and otherwise ShardedStream([dataset], num_replicas=1)"
                )
        streams = zip(self._loader_streams, self.weights, strict=True)
        used = {number: stream for number, (stream, weight) in enumerate(streams) if weight}
        return Mixing(used, self._loader_draws, self._loader_length, self._loader_seed, told, seat)

    def _loader_carries_on(self) -> bool:
        return self._loader_length is not None


MixedDataset._loader_stream_class = MixedStream  # type: ignore[attr-defined]


def _has_stream(datasets: Any) -> bool:
    return isinstance(datasets, list | tuple) and not all(map(is_map_style, datasets))


def _as_sharded(dataset: Any, num_replicas: int | None, rank: int | None) -> ShardedStream:
    if isinstance(dataset, ShardedStream):
        return dataset
    if is_map_style(dataset) and len(dataset):
        dataset = MixedDataset([dataset], [1])  # This shuffles it anew for each lap.
    return ShardedStream([dataset], num_replicas=num_replicas, rank=rank)
