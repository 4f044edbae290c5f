"""Shuffling blocks of neighbouring samples, for stores in which a random read is dear."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.core.abilities import RowGroups, abilities_of
from dataloader.core.options import check_count
from dataloader.core.stored import Keys
from dataloader.core.wrappers import Wrapping, parts_of, wrapping_of
from dataloader.sampling.keys import as_ints, count_batches
from dataloader.sampling.ranked import RankSampler, Worlds, draw, permutation

_BLOCK_SIZE = 64
_MIX = 8

Runs = list[tuple[int, int]]  # Each is a start and an end in the order of the whole epoch.


class BlockShuffleSampler(RankSampler):
    """One rank's share of an epoch in which the blocks are shuffled, and each is read in one go.

    Args:
        dataset: Any dataset with a length.
        block_size: The number of neighbouring samples in a block. By default it is 64. With
            Parquet it is rounded to whole row groups, and by default it is one row group.
        mix: The number of blocks whose samples are mixed at a time. By default it is 8, or fewer
            if that many row groups would not fit in the dataset's memory.
        num_replicas, rank: As for `DistributedSampler`. Outside a job there is one rank.
        seed: With the epoch, this decides the order. It must be the same on every rank.
        drop_last: Make the ranks' shares equal by leaving samples out, not by repeating some.
    """

    _stored_as: ClassVar[Keys] = {
        "_size": "size",
        "_keys": "keys",
        "_has_groups": "has groups",
        "_bounds": "bounds",
    }

    _signature_key = "blocks"
    _follows_loader = False

    def __init__(
        self,
        dataset: Any,
        block_size: int | None = None,
        *,
        mix: int | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(num_replicas, rank, seed)
        self.dataset = dataset
        self.drop_last = drop_last
        self.block_size = None if block_size is None else check_count("block_size", block_size, 1)
        self._size = len(dataset)
        self._keys, groups = _stored_order(dataset)
        self._has_groups = groups is not None
        self._bounds = _block_bounds(self._size, self.block_size, groups)
        self.mix = _MIX if mix is None else check_count("mix", mix, 1)
        if mix is None and groups is not None:
            groups_per_block = count_batches(len(groups.ends), max(len(self._bounds) - 1, 1), False)
            # The workers may be in two windows at once.
            self.mix = min(_MIX, max(groups.kept // (2 * max(groups_per_block, 1)), 1))

    def __len__(self) -> int:
        return count_batches(self._size, self.num_replicas, self.drop_last)

    def _signature(self) -> str:
        return f"{len(self._bounds) - 1} blocks, mix={self.mix}, seed={self.seed}"

    def _require_fit(self, samples: int) -> None:
        if len(self.dataset) != samples:
            raise ValueError(
                f"BlockShuffleSampler was made for {len(self.dataset):,} samples, but the dataset "
                f"has {samples:,}: the two lengths must be equal. Give it the loader's dataset"
            )

    def _share_after(self, worlds: Worlds) -> tuple[int, Iterator[int]]:
        if len(self.dataset) != self._size:
            raise ValueError("the dataset's length has changed since its sampler was made")
        epoch = self._begin_pass()
        left = [(0, self._size)]
        for ranks, taken in worlds:
            shares = [_share(left, rank, ranks) for rank in range(ranks)]
            left = [run for share in shares for run in _cut(share, taken, _length(share))]
        count = count_batches(_length(left), self.num_replicas, self.drop_last)
        own = _cut(_share(left, self.rank, self.num_replicas), 0, count)
        return count, self._keys_in(own + _cut(own or left, 0, count - _length(own)), epoch)

    def _keys_in(self, runs: Runs, epoch: int) -> Iterator[int]:
        """The order is a row of windows, each of `mix` blocks, and is made window by window."""
        sizes = np.diff(self._bounds)
        blocks = permutation(len(sizes), self.seed, epoch, 0)
        starts = np.append(np.append(0, sizes[blocks].cumsum())[: -1 : self.mix], self._size)
        for start, end in runs:
            first, last = starts.searchsorted([start, end - 1], "right") - 1
            for window in range(first, last + 1):
                mixed = self._mixed(blocks[window * self.mix :][: self.mix], epoch, window)
                places = mixed[max(start - starts[window], 0) : end - starts[window]]
                yield from as_ints(places if self._keys is None else self._keys[places])

    def _mixed(self, blocks: NDArray[Any], epoch: int, window: int) -> NDArray[Any]:
        parts = [np.arange(self._bounds[block], self._bounds[block + 1]) for block in blocks]
        turns = draw(sum(map(len, parts)), self.seed, epoch, window + 1)
        if not self._has_groups:  # Neighbours that fall into one batch are then one read.
            for part in np.split(turns, np.cumsum(list(map(len, parts)))):
                part.sort()
        mixed: NDArray[Any] = np.concatenate(parts)[turns.argsort(kind="stable")]
        return mixed


def _length(runs: Runs) -> int:
    return sum(end - start for start, end in runs)


def _cut(runs: Runs, first: int, last: int) -> Runs:
    """Take a slice of the runs, as if they were joined."""
    found = []
    for start, end in runs:
        low = start + max(first, 0)
        if low < (high := min(start + last, end)):
            found.append((low, high))
        first = first - (end - start)
        last = last - (end - start)
    return found


def _share(runs: Runs, rank: int, ranks: int) -> Runs:
    """A share is one stretch, so that few blocks are read by two ranks."""
    size = _length(runs)
    return _cut(runs, size * rank // ranks, size * (rank + 1) // ranks)


def _block_bounds(size: int, block_size: int | None, groups: RowGroups | None) -> NDArray[Any]:
    if groups is None:
        return np.append(np.arange(0, size, block_size or _BLOCK_SIZE), size)
    ends = groups.ends
    if block_size is not None:
        ends = ends[ends.searchsorted(np.arange(block_size, size, block_size))]
    return np.unique(np.concatenate([[0], ends, [size]]).astype(np.int64))


class _StoredOrder(NamedTuple):
    keys: NDArray[Any] | None = None  # They are in the order of storage. None is their own order.
    groups: RowGroups | None = None


def _stored_order(dataset: Any) -> _StoredOrder:
    parts = parts_of(dataset)
    if not parts:
        return _StoredOrder(groups=abilities_of(dataset).row_groups())
    wrapping = wrapping_of(dataset)
    if wrapping is Wrapping.SUBSET and hasattr(dataset, "indices"):
        return _order_of_subset(dataset, _stored_order(parts[0]))
    if wrapping is Wrapping.CONCATENATION and hasattr(dataset, "cumulative_sizes"):
        return _order_of_concatenation(dataset, list(map(_stored_order, parts)))
    return _StoredOrder()


def _order_of_subset(subset: Any, whole: _StoredOrder) -> _StoredOrder:
    places = np.asarray(subset.indices)
    if places.dtype.kind not in "iu" or places.shape != (len(subset),):
        return _StoredOrder()
    if whole.keys is not None:
        places = whole.keys.argsort()[places]
    keys = places.argsort(kind="stable")
    if whole.groups is None:
        return _StoredOrder(keys)
    ends = places[keys].searchsorted(whole.groups.ends)
    return _StoredOrder(keys, whole.groups._replace(ends=ends))


def _order_of_concatenation(concatenation: Any, orders: list[_StoredOrder]) -> _StoredOrder:
    bounds = [0, *concatenation.cumulative_sizes]
    all_keys = []
    all_ends = []
    for start, end, order in zip(bounds, bounds[1:], orders, strict=False):
        keys = np.arange(end - start) if order.keys is None else order.keys
        ends = order.groups.ends if order.groups else _block_bounds(end - start, None, None)
        all_keys.append(start + keys)
        all_ends.append(start + ends)
    is_reordered = any(order.keys is not None for order in orders)
    kept = [order.groups.kept for order in orders if order.groups]
    return _StoredOrder(
        keys=np.concatenate(all_keys) if is_reordered else None,
        groups=RowGroups(np.concatenate(all_ends), min(kept)) if kept else None,
    )
