"""What a front gives the engine: the user's code, and its framework's way with batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dataloader.core.batch_loader import Allocate, BatchLoader, SampleLoader, has_samples
from dataloader.core.lessons import Lessons
from dataloader.core.passes import Pass
from dataloader.core.ranks import Job
from dataloader.core.unsupported import Unsupported
from dataloader.core.wrappers import without_subsets

# These pickle instances of exactly their types, as `__reduce__` would.
Reducers = Mapping[type, Callable[[Any], Any]]


@dataclass(frozen=True)
class FrameworkAdapter:
    """What differs between NumPy, torch and Paddle in a worker. It is pickled by name."""

    framework: str  # The loader looks through this package's stock wrappers, and no others.
    collate: Callable[[Sequence[Any], Allocate], Any]
    from_array: Callable[[Any], Any]
    # Given some keys, this need not look at the parts of a concatenation that have none of them.
    find_batch_loader: Callable[[Any, Sequence[Any] | None], BatchLoader | Unsupported]
    reducers: Reducers = field(default_factory=dict)


class Pinning(Protocol):
    """Page-locked memory, which only the training process can make."""

    def set_up_thread(self) -> None:
        """Call this before a batch is loaded."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...

    def pin(self, batch: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class WorkerSpec:
    """The dataset, and all else that a worker needs to turn a task into a batch."""

    adapter: FrameworkAdapter
    dataset: Any
    iterable: bool
    batched: bool
    batch_size: int  # Workers use this and `drop_last` only to batch an iterable dataset.
    drop_last: bool
    collate_fn: Callable[[Any], Any] | None  # None stands for the adapter's collation.
    worker_init_fn: Callable[[int], object] | None
    pinning: Pinning | None
    on_error: str
    seeded: bool  # If so, each sample seeds the global generators.
    fuse: bool
    cache: Any = None  # This is the loader's `Cache`, if it has one.
    lessons: Lessons = field(default_factory=Lessons)  # The loader keeps these from loop to loop.
    sends_levels: bool = False  # If so, images stay bytes until they are on the loop's device.
    reads_ahead: bool = False  # If so, a dataset is remote, and can fetch later batches early.
    resuming: bool = False
    epoch: int = 0  # This is the number of the loop's first epoch.
    job: Job | None = None  # Only the workers of an iterable dataset need this.
    is_persistent: bool = False
    may_hold_generators: bool = True  # If not, the training process has looked and found none.
    keeps_generators: bool = False  # If so, one worker has the only copies that are ever made.
    seed_of_generators: int | None = None  # This keeps them in step with another loader's.
    # New workers go on from these states of the global generators, which go by the worker's id.
    generator_states: Mapping[int, str] = field(default_factory=dict)

    def pass_of(self, epoch: int, seed: int | None) -> Pass:
        return Pass(epoch, seed, self.batch_size, self.job)

    def unwrapped(self) -> tuple[Any, list[Sequence[Any]]]:
        """Look through subsets, so that a split of an image list keeps the tuned path."""
        if not self.batched:
            return self.dataset, []
        return without_subsets(self.dataset, self.adapter.framework)

    def batch_loader(self, keys: Sequence[Any] | None = None) -> BatchLoader | Unsupported:
        if not self.batched:
            return Unsupported("batch_size is None")
        found = self.adapter.find_batch_loader(self.dataset, keys)
        if self.collate_fn is None or isinstance(found, Unsupported) or has_samples(found):
            return found
        if isinstance(found, SampleLoader):
            return Unsupported("there is a collate_fn, and the transform moves a tensor's pixels")
        return Unsupported("the loader has its own collate_fn")
