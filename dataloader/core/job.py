"""What a run hands to its workers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dataloader.core.fill import Allocate, Filler, find_filler
from dataloader.core.order import Orders

# How to pickle instances of exactly these types, as with `__reduce__`.
Reducers = Mapping[type, Callable[[Any], Any]]


@dataclass(frozen=True)
class Front:
    """What depends on the framework. Its functions are picklable by name."""

    collate: Callable[[Sequence[Any], Allocate], Any]  # the default collation
    adopt: Callable[[Any], Any]  # wraps an allocated array in the framework's type
    # Looks through subsets: the inner dataset, and the lists that map keys to its keys.
    unwrap: Callable[[Any], tuple[Any, list[Sequence[Any]]]]
    reducers: Reducers
    find_filler: Callable[[Any], Filler | str] = find_filler
    orders: Orders = field(default_factory=Orders)


class Pinning(Protocol):
    """Page-locked memory, which only the training process can make."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...

    def pin(self, batch: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class Job:
    """All of the user's code that one run calls."""

    front: Front
    dataset: Any
    stream: bool  # whether the dataset is iterated, not indexed
    batched: bool
    batch_size: int  # of a stream, like `drop_last`
    drop_last: bool
    collate: Callable[[Any], Any] | None  # None is the front's default for batches
    worker_init_fn: Callable[[int], object] | None
    pinning: Pinning | None = None
    on_error: str = "raise"
    seeded: bool = False  # whether each sample seeds the global generators
    resuming: bool = False

    def source(self) -> tuple[Any, list[Sequence[Any]]]:
        return self.front.unwrap(self.dataset) if self.batched else (self.dataset, [])

    def filler(self) -> Filler | str:
        """What writes whole batches, or the reason why nothing does."""
        if not self.batched:
            return "batch_size is None"
        if self.collate is not None:
            return "the loader has its own collate_fn"
        return self.front.find_filler(self.source()[0])
