"""Batch samplers that put the samples in a row for each epoch, and cut it at fixed places."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.stored import Keys
from dataloader.sampling.keys import count_batches
from dataloader.sampling.ranked import RankSampler, Worlds, permutation

_SURPLUS, _STEPS = 2, 3  # Each has a random stream of its own. A subclass may use 0 and 1.

Cuts = NDArray[np.int64]  # Each row is a batch's start and end in the row of samples.


class CutBatchSampler(RankSampler):
    _stored_as: ClassVar[Keys] = {"_shuffle": "shuffle", "_drop_last": "drop last", "_cuts": "cuts"}

    # Lightning would take an object with a `drop_last` for a stock batch sampler.
    _shuffle: bool
    _drop_last: bool
    _cuts: Cuts

    def __len__(self) -> int:
        return count_batches(len(self._cuts), self.num_replicas, self._drop_last)

    def _row(self, epoch: int) -> NDArray[np.intp]:
        """Give the samples' indices in the order that is cut."""
        raise NotImplementedError

    def _share_after(self, worlds: Worlds) -> tuple[int, Iterator[list[int]]]:
        # NumPy takes no negative seed.
        epoch = self._begin_pass() % 2**64
        cuts = self._cuts
        for ranks, taken in worlds:
            cuts = np.unique(self._steps(cuts, ranks, epoch)[taken:].reshape(-1, 2), axis=0)
        own = self._steps(cuts, self.num_replicas, epoch)[:, self.rank]
        row = self._row(epoch)
        return len(own), (row[start:end].tolist() for start, end in own)

    def _steps(self, cuts: Cuts, ranks: int, epoch: int) -> Cuts:
        """Group the batches into steps. Those of a step are alike, so no rank waits for another."""
        seed = self.seed, epoch
        if not self._drop_last:
            cuts = _with_more(cuts, -len(cuts) % ranks)
        elif self._shuffle:
            cuts = cuts[np.sort(permutation(len(cuts), *seed, _SURPLUS)[len(cuts) % ranks :])]
        steps = cuts[: len(cuts) - len(cuts) % ranks].reshape(-1, ranks, 2)
        return steps[permutation(len(steps), *seed, _STEPS)] if self._shuffle else steps


def _with_more(cuts: Cuts, wanted: int) -> Cuts:
    """Halve the largest batches. Only if all have a single sample is any repeated."""
    while wanted and (sizes := cuts[:, 1] - cuts[:, 0]).max() > 1:
        largest = (-sizes).argsort(kind="stable")[: min(wanted, int((sizes > 1).sum()))]
        starts = np.union1d(cuts[:, 0], cuts[largest, 0] + sizes[largest] // 2)
        ends = np.union1d(cuts[:, 1], cuts[largest, 0] + sizes[largest] // 2)
        cuts = np.stack([starts, ends], axis=1)
        wanted = wanted - len(largest)
    return np.resize(cuts, (len(cuts) + wanted, 2))
