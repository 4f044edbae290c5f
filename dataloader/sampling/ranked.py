"""What the samplers have in common that make one order for an epoch, and give each rank a share."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.options import check_count
from dataloader.core.ranks import process_rank, process_world_size, schedulers_variable
from dataloader.core.stored import Keys
from dataloader.sampling.samplers import EpochListener

# Each pair is an earlier number of ranks, and the items that each of them took in this epoch.
Worlds = Sequence[Sequence[int]]


class RankSampler(EpochListener):
    """Its order depends on `seed` and `epoch` alone, so the ranks agree without a message."""

    _stored_as: ClassVar[Keys] = {"_num_replicas": "num replicas", "_rank": "rank"}

    _signature_key = "sampler"  # Checkpoints hold `_signature()` under this key.
    _follows_loader = True  # If so, a loader tells it each epoch, even one without `seed`.

    def __init__(self, num_replicas: int | None, rank: int | None, seed: int) -> None:
        self.seed = check_count("seed", seed, 0)
        self.epoch = 0
        given = {"num_replicas": (num_replicas, 1), "rank": (rank, 0)}
        self._num_replicas, self._rank = (
            None if value is None else check_count(name, value, least)
            for name, (value, least) in given.items()
        )
        self._check_rank()

    @property
    def num_replicas(self) -> int:
        """The number of ranks. It is looked up late, as a trainer may start its group later."""
        return process_world_size() if self._num_replicas is None else self._num_replicas

    @num_replicas.setter
    def num_replicas(self, value: int) -> None:
        self._num_replicas = value

    @property
    def rank(self) -> int:
        """The number of this rank, counted from 0."""
        if self._rank is not None:
            return self._rank
        return process_rank() if self.num_replicas > 1 else 0

    @rank.setter
    def rank(self, value: int) -> None:
        self._rank = value

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. With one rank, each pass also moves the epoch on by itself.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        super().set_epoch(epoch)
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        yield from self._share_after([])[1]

    def _signature(self) -> str:
        """Say what decides the order besides the epoch. Checkpoints hold these exact words."""
        raise NotImplementedError

    def _require_fit(self, samples: int) -> None:
        """Refuse a dataset of this length if the sampler was made for another."""

    def _share_after(self, worlds: Worlds) -> tuple[int | None, Iterator[Any]]:
        """Count and give this rank's items, after earlier worlds have taken some on each rank."""
        raise NotImplementedError

    def _begin_pass(self) -> int:
        self._require_known_rank(type(self).__name__)
        epoch = self.epoch
        # Among several ranks, a look at one batch on one of them would set them apart.
        if self.num_replicas == 1:
            self.epoch = epoch + 1
        return int(epoch)

    def _require_known_rank(self, name: str) -> None:
        self._check_rank()
        if self._num_replicas is None and (variable := schedulers_variable()) is not None:
            raise ValueError(
                f"{variable} says that there are {self.num_replicas} tasks, but they have formed "
                f"no process group, so {name} cannot tell whether they share the "
                "data. Pass num_replicas=1 if each is an experiment of its own, and otherwise "
                f"num_replicas={self.num_replicas}"
            )

    def _check_rank(self) -> None:
        if self.rank >= self.num_replicas:
            raise ValueError(
                f"rank must be below num_replicas={self.num_replicas}, not {self.rank}"
            )


def follows_loader(sampler: Any) -> bool:
    return isinstance(sampler, RankSampler) and sampler._follows_loader


def draw(count: int, *seed: int) -> NDArray[np.uint64]:
    """NumPy keeps these raw numbers the same in every release, and not its shuffles."""
    return np.random.PCG64(seed).random_raw(count)


def permutation(count: int, *seed: int) -> NDArray[np.intp]:
    return draw(count, *seed).argsort(kind="stable")
