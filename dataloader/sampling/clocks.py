"""The epoch of a dataset that makes its own order, as a mixture and a sharded stream do.

A loader treats such a dataset's clock as one more sampler. So it counts the epochs, follows the
program's `set_epoch`, forgives a peek and checks a checkpoint's fit, all as it does for those.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any, ClassVar

from dataloader.core.references import attributes, is_closed
from dataloader.core.stored import Keys
from dataloader.core.walk import Parts, Reference, walk
from dataloader.core.wrappers import Wrapping, datasets_in, parts_of, wrapping_of
from dataloader.sampling.ranked import RankSampler
from dataloader.sampling.samplers import EpochListener
from dataloader.sampling.untold import mark_untold

_DEEPEST = 8
_MOST_PARTS = 64
# These samplers are told something about the sample at each index.
_BY_SAMPLE = (
    "BalancedBatchSampler",
    "BucketBatchSampler",
    "GroupedBatchSampler",
    "LengthGroupedSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
)


class Clock(EpochListener):
    _stored_as: ClassVar[Keys] = {"description": "description"}

    is_in_use = False  # Until a clock is made, no loader has to search for one.

    def __new__(cls, *_: Any, **__: Any) -> Any:
        Clock.is_in_use = True
        return super().__new__(cls)

    def __init__(self, description: str) -> None:
        """Checkpoints hold the description, which says what decides the order besides the epoch."""
        self.description = description
        self.epoch = 0
        mark_untold([self])

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.epoch = epoch


class RankClock(Clock, RankSampler):
    """The clock of a stream, which also knows the stream's share of the job."""

    def __init__(
        self, description: str, num_replicas: int | None, rank: int | None, seed: int
    ) -> None:
        RankSampler.__init__(self, num_replicas, rank, seed)
        Clock.__init__(self, description)


class HasClock:
    _loader_clock: Clock

    def _loader_carries_on(self) -> bool:
        """Whether each worker's place at the end of an epoch is where it begins the next."""
        return False


def carries_on(dataset: Any) -> bool:
    return issubclass(type(dataset), HasClock) and dataset._loader_carries_on()


def require_free_indices(dataset: Any, samplers: Iterable[Any]) -> None:
    """Refuse what takes an index of a mixture for one and the same sample."""
    for each in datasets_in(dataset):
        if wrapping_of(each) is Wrapping.SUBSET:
            refuse_split(each)
    if wrapping_of(dataset) is not Wrapping.MIXTURE:
        return
    for sampler in samplers:
        if any(kind.__name__ in _BY_SAMPLE for kind in type(sampler).__mro__):
            raise ValueError(
                f"{type(sampler).__name__} cannot choose from a MixedDataset, in which an index "
                "stands for another sample in each epoch. Use it with a ConcatDataset"
            )


def refuse_split(dataset: Any) -> None:
    if any(wrapping_of(each) is Wrapping.MIXTURE for each in datasets_in(dataset)):
        raise ValueError(
            "the parts of a MixedDataset would share samples, since an index stands for another "
            "one in each epoch. Split each dataset first, and mix the parts for training. For a "
            "shorter epoch, pass length"
        )


def find_clocks(dataset: Any) -> list[Clock]:
    """Look inside the user's own wrappers too. Checkpoints rely on this order."""
    if not Clock.is_in_use:
        return []
    found = (each.value for each in walk(dataset, _datasets_in))
    owners = {id(each): each for each in found if issubclass(type(each), HasClock)}
    return [each._loader_clock for each in owners.values()]


def _datasets_in(holder: Reference) -> Parts:
    value = holder.value
    kind = type(value)
    if holder.depth == _DEEPEST or issubclass(kind, HasClock):
        return ()
    if issubclass(kind, list | tuple):
        inner = value[:_MOST_PARTS]
    elif issubclass(kind, dict):
        inner = list(islice(dict.values(value), _MOST_PARTS))
    elif is_closed(kind):
        inner = []
    else:
        inner = parts_of(value) or attributes(value).values()
    return [(at, each) for at, each in enumerate(inner) if _may_be_dataset(each)]


def _may_be_dataset(value: Any) -> bool:
    if issubclass(type(value), list | tuple):
        return bool(value) and bool(attributes(value[0]))
    return hasattr(type(value), "__iter__") or hasattr(type(value), "__getitem__")
