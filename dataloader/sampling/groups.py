"""Batches whose samples all belong to one group, such as images of one shape."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.options import check_positive
from dataloader.core.stored import Keys
from dataloader.sampling.cuts import CutBatchSampler, Cuts
from dataloader.sampling.labels import digest_of, number_labels, require_one_each
from dataloader.sampling.ranked import permutation


class GroupedBatchSampler(CutBatchSampler):
    """One rank's batches, each from a single group. Every sample comes once in an epoch.

    Args:
        groups: The group of each sample: a number, a name, or a tuple such as an image's size.
        batch_size: The most samples in a batch. The last of each group may have fewer.
        shuffle: If false, the groups come one after another, each with its samples in order.
        drop_last: Leave out each group's short batch. Also make the ranks' counts equal by
            leaving batches out, not by halving some.
        num_replicas, rank: As for `DistributedSampler`. Outside a job there is one rank.
        seed: With the epoch, this decides the batches. It must be the same on every rank.

    Example:
        >>> from dataloader import GroupedBatchSampler
        >>> list(GroupedBatchSampler(["wide", "tall", "wide", "wide"], 2, shuffle=False))
        [[0, 2], [3], [1]]
    """

    _stored_as: ClassVar[Keys] = {
        "_groups": "groups",
        "_batch_size": "batch size",
        "_digest": "digest",
    }

    def __init__(
        self,
        groups: Any,
        batch_size: int,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(num_replicas, rank, seed)
        self._groups = number_labels(groups, "groups")
        self._batch_size = check_positive("batch_size", batch_size)
        self._shuffle = bool(shuffle)
        self._drop_last = bool(drop_last)
        self._digest = digest_of(self._groups)
        self._cuts = self._cut()
        if not len(self._cuts):
            raise ValueError(
                f"no group has batch_size={batch_size} samples, so drop_last=True leaves no batch"
            )

    @property
    def batch_size(self) -> int:
        """The most samples in a batch."""
        return self._batch_size

    def _signature(self) -> str:
        return (
            f"groups {self._digest}, batch_size={self._batch_size}, shuffle={self._shuffle}, "
            f"drop_last={self._drop_last}, seed={self.seed}"
        )

    def _require_fit(self, samples: int) -> None:
        require_one_each(self, "entries in groups", len(self._groups), samples)

    def _cut(self) -> Cuts:
        sizes = np.bincount(self._groups)
        group_ends = np.repeat(sizes.cumsum(), sizes)
        places_in_group = np.arange(len(self._groups)) - group_ends + np.repeat(sizes, sizes)
        starts = np.flatnonzero(places_in_group % self._batch_size == 0)
        ends = np.minimum(starts + self._batch_size, group_ends[starts])
        cuts: Cuts = np.stack([starts, ends], axis=1)
        return cuts[ends - starts == self._batch_size] if self._drop_last else cuts

    def _row(self, epoch: int) -> NDArray[np.intp]:
        count = len(self._groups)
        row = permutation(count, self.seed, epoch, 0) if self._shuffle else np.arange(count)
        grouped: NDArray[np.intp] = row[self._groups[row].argsort(kind="stable")]
        return grouped
