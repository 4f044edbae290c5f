"""The samplers of the NumPy loader, and what the library can find out about any sampler."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dataloader.core.errors import DataLoaderError
from dataloader.core.imports import is_library_module
from dataloader.core.seeds import draw_numpy_seed
from dataloader.core.stored import Keys, Stored
from dataloader.sampling.keys import as_ints, count_batches, in_batches
from dataloader.sampling.untold import is_untold, mark_untold


@dataclass(eq=False)
class IndexSampler(Stored):
    """Every index of a dataset once."""

    dataset: Sized
    shuffle: bool

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        return self.keys_from(0)

    def keys_from(self, start: int) -> Iterator[int]:
        if self.shuffle:
            shuffled = np.random.default_rng(draw_numpy_seed()).permutation(len(self))
            yield from as_ints(shuffled[start:])
        else:
            yield from range(start, len(self))


@dataclass(eq=False)
class IndexBatchSampler(Stored):
    """Another sampler's keys, in lists of `batch_size`."""

    sampler: Any
    batch_size: int
    drop_last: bool

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)


class Shard(NamedTuple):
    """A sampler that shares the epoch out among ranks, and this process's place among them."""

    sampler: Any
    rank: int
    world_size: int


class SamplerRules:
    """What resuming knows about a front's samplers. Any other one is run from its start.

    A stock sampler makes all its draws for its first key, and all from one generator.
    """

    global_generator = "numpy"
    # Samplers keep their rank and the number of ranks under these names.
    rank_attributes: tuple[tuple[str, str], ...] = (
        ("rank", "num_replicas"),
        ("local_rank", "nranks"),
        ("rank", "world_size"),
    )

    def all_samplers(self, batch_sampler: Any, sampler: Any) -> list[Any]:
        """List a loader's samplers and those inside them. Checkpoints rely on this order."""
        return [batch_sampler, sampler, getattr(batch_sampler, "sampler", None)]

    def hidden_sampler(self, sampler: Any) -> Any:
        """Return the sampler that a trainer has wrapped in this one, if any."""
        return None

    def splits_batches(self, batch_sampler: Any) -> bool:
        """Whether the ranks each take a part of every batch, and not whole batches in turn."""
        return False

    def is_shared_stream(self, dataset: Any) -> bool:
        """Whether every rank reads all of this iterable dataset, to keep a part."""
        return False

    def find_shard(self, samplers: Iterable[Any]) -> Shard | None:
        for sampler in samplers:
            for names in self.rank_attributes:
                rank, world_size = (getattr(sampler, name, None) for name in names)
                if isinstance(rank, Integral) and isinstance(world_size, Integral):
                    return Shard(sampler, int(rank), int(world_size))
        return None

    def unbatch(self, batch_sampler: Any) -> Any:
        """Return the sampler inside a stock batch sampler, and None for any other."""
        return batch_sampler.sampler if type(batch_sampler) is IndexBatchSampler else None

    def is_stock(self, sampler: Any) -> bool:
        return type(sampler) is IndexSampler

    def shuffles(self, sampler: Any) -> bool | None:
        return sampler.shuffle if type(sampler) is IndexSampler else None

    def seek(self, sampler: Any, start: int) -> Iterator[Any]:
        """Yield a stock sampler's keys from `start` on. Nothing is drawn before the first."""
        yield from sampler.keys_from(start)

    def remainder(self, sampler: Any, world_size: int, taken: int) -> Any:
        """Return an array of the epoch's keys that are left when each rank has taken some."""
        raise DataLoaderError(
            f"cannot resume {type(sampler).__name__} with another number of ranks than {world_size}"
        )


class EpochListener(Stored):
    """A sampler that counts its `set_epoch` calls, so that even a repeated number shows."""

    _stored_as: ClassVar[Keys] = {"_told_epoch": "told epoch", "_tellings": "tellings"}

    _told_epoch: int | None = None
    _tellings = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch of a loader that has a `seed`. Otherwise the order stays random.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        self._told_epoch = epoch
        self._tellings = self._tellings + 1


class SamplerEpoch(NamedTuple):
    """What can be seen of the calls to a sampler's `set_epoch`."""

    epoch: int | None = 0
    calls: int = 0

    @classmethod
    def of(cls, sampler: Any) -> "SamplerEpoch":
        epoch: Any = getattr(sampler, "epoch", getattr(sampler, "_told_epoch", None))
        shown = isinstance(epoch, Integral) and hasattr(sampler, "set_epoch")
        return cls(int(epoch) if shown else None, getattr(sampler, "_tellings", 0))


def hides_repeated_epochs(sampler: Any) -> bool:
    """Whether a `set_epoch` with the sampler's present epoch would go unnoticed."""
    home = getattr(getattr(type(sampler), "set_epoch", None), "__module__", "")
    counts_calls = isinstance(sampler, EpochListener) and is_library_module(home)
    return SamplerEpoch.of(sampler).epoch is not None and not counts_calls


def tell_epoch(listeners: Sequence[Any], epoch: int) -> None:
    """Call `set_epoch` without counting the call, since another loader may share the sampler."""
    counts = [(each, each._tellings) for each in listeners if isinstance(each, EpochListener)]
    untold = list(filter(is_untold, listeners))
    for listener in listeners:
        set_epoch = getattr(listener, "set_epoch", None)
        if callable(set_epoch):
            set_epoch(epoch)
    for listener, count in counts:
        listener._tellings = count
    mark_untold(untold)
