"""The contract of a dataset that loads a whole batch at once, in place of `__getitem__`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard

import numpy as np
from numpy.typing import NDArray

from dataloader.core.context import SampleContext

# This returns an uninitialized C-contiguous array, which may be reused memory.
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

# One field of a batch is a finished array or tensor, or a list of values still to be collated.
Column = Any


class SingleColumn(list[Column]):
    """The only column of samples that are bare values, not tuples."""


@dataclass(frozen=True)
class Levels:
    """A column of images as bytes, which a table turns into their values on a device."""

    levels: Any
    table: Any  # It has a row of 256 values for each channel.
    planar: bool  # If so, the channels come before the rows, and otherwise last.
    patches: Sequence[tuple[Any, Any]]  # Each is an index into the result, and the values there.


class BatchLoader(Protocol):
    """Loads a whole batch, with the values that indexing and default collation would give."""

    @property
    def description(self) -> str: ...

    @property
    def library_only(self) -> bool:
        """Whether `load` uses neither the user's code nor global state, so threads can share it."""

    @property
    def cache_remedy(self) -> str | None:
        """What the dataset's own cache needs. It is None without one, or empty if none helps."""

    def load(
        self, keys: Sequence[Any], context: SampleContext, allocate: Allocate, wants_levels: bool
    ) -> Sequence[Column]:
        """Load a batch, visiting the keys through `context.walk`.

        If the caller `wants_levels`, a column of images may be `Levels`.
        """


class SampleLoader(ABC):
    """A batch loader that can also feed a user's `collate_fn`."""

    @property
    @abstractmethod
    def has_samples(self) -> bool:
        """If not, it loads only whole batches after all."""

    @abstractmethod
    def load_samples(self, keys: Sequence[Any], context: SampleContext) -> list[Any]:
        """Load what indexing would give, each sample in memory of its own."""


def has_samples(loader: BatchLoader) -> TypeGuard[SampleLoader]:
    return isinstance(loader, SampleLoader) and loader.has_samples
