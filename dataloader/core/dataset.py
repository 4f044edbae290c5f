"""What a dataset can offer beyond `__getitem__`: whole batches, and safety on threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from dataloader.sampling.context import SampleContext

# This returns an uninitialized C-contiguous array, which may be reused memory.
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

# One field of a batch is a finished array or tensor, or a list of values still to be collated.
Column = Any

READ_AHEAD_BYTES = 128 << 20  # A worker that holds this much begins to read no further batch.


class SingleColumn(list[Column]):
    """The only column of samples that are bare values, not tuples."""


@dataclass(frozen=True)
class Levels:
    """A column of images as bytes, which a table turns into their values on a device."""

    levels: Any
    table: Any  # It has a row of 256 values for each channel.
    planar: bool  # If so, the channels come before the rows, and otherwise last.
    patches: Sequence[tuple[Any, Any]]  # Each is an index into the result, and the values there.


@dataclass(frozen=True)
class Unsupported:
    """Why a faster route cannot be taken, and what the user can do about it, if anything."""

    reason: str
    remedy: str | None = None


class BatchLoader(Protocol):
    """Loads a whole batch, with the values that indexing and default collation would give."""

    @property
    def description(self) -> str: ...

    @property
    def library_only(self) -> bool:
        """Whether `load` uses neither the user's code nor global state, so threads can share it."""

    @property
    def remedies(self) -> Mapping[str, str]:
        """What the user can do about each stage, should it be the slowest."""

    def load(
        self, keys: Sequence[Any], context: "SampleContext", allocate: Allocate
    ) -> Sequence[Column]:
        """Load a batch, visiting the keys through `context.walk`."""


class SampleLoader(ABC):
    """A batch loader that can also feed a user's `collate_fn`."""

    @property
    @abstractmethod
    def has_samples(self) -> bool:
        """If not, it loads only whole batches after all."""

    @abstractmethod
    def load_samples(self, keys: Sequence[Any], context: "SampleContext") -> list[Any]:
        """Load what indexing would give, each sample in memory of its own."""


class Reads(Protocol):
    """What a remote dataset's `_start_reads` has begun. It goes on for as long as it is held."""

    size: int
    cached_share: float


def has_samples(loader: BatchLoader) -> TypeGuard[SampleLoader]:
    return isinstance(loader, SampleLoader) and loader.has_samples


def find_batch_loader(dataset: Any) -> BatchLoader | Unsupported:
    # The type is asked, because a wrapper that forwards attributes must not pass for its content.
    offer = getattr(type(dataset), "_batch_loader", None)
    if offer is None:
        return Unsupported(f"{type(dataset).__name__} loads its own samples")
    found: BatchLoader | Unsupported = offer(dataset)
    return found


def is_library_code(dataset: Any) -> bool:
    """Whether this library alone loads the dataset's samples, so that threads can share it."""
    return bool(_ask(dataset, "_is_library_code"))


def is_remote(dataset: Any) -> bool:
    """Whether the dataset can begin to fetch the samples of later batches."""
    return bool(_ask(dataset, "_is_remote"))


def makes_many_requests(dataset: Any) -> bool:
    """Whether each sample takes a request, whose Python would hold the GIL for long."""
    return bool(_ask(dataset, "_makes_many_requests"))


def row_groups(dataset: Any) -> Any:
    """Return the `RowGroups` of a dataset that can read no single sample, and otherwise None."""
    return _ask(dataset, "_row_groups")


def _ask(dataset: Any, method: str) -> Any:
    ask = getattr(type(dataset), method, None)
    return ask and ask(dataset)


def is_declared_thread_safe(dataset: Any) -> bool:
    return getattr(dataset, "thread_safe", False) is True
