"""The one protocol for what a dataset can do beyond `__getitem__`.

The answers are an object beside the dataset, and not methods on it. Users subclass our datasets,
and any private method there could meet an attribute of theirs. The few that we need begin with
`_loader`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dataloader.core.batch_loader import BatchLoader
from dataloader.core.unsupported import Unsupported


class ClassNumbers(NamedTuple):
    """How a dataset numbers its classes."""

    names: list[str]
    target_transform: Any
    is_vector: bool = False  # If so, a label has a place for each name.


READ_AHEAD_BYTES = 128 << 20  # A worker that holds this much begins to read no further batch.


class Reads(Protocol):
    """Downloads that have begun. They go on for as long as this is held."""

    size: int
    cached_share: float


def is_declared_thread_safe(dataset: Any) -> bool:
    return getattr(dataset, "thread_safe", False) is True


class RowGroups(NamedTuple):
    """The runs of samples that a dataset can only read whole."""

    ends: NDArray[np.int64]
    kept: int  # The dataset keeps at least this many in memory.


class Abilities:
    """These answers are those of a dataset that we know nothing about."""

    may_name_classes = False

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def batch_loader(self) -> BatchLoader | Unsupported:
        return Unsupported(f"{type(self.dataset).__name__} loads its own samples")

    def is_library_code(self) -> bool:
        """Whether this library alone loads the samples, so that threads can share the dataset."""
        return False

    def is_remote(self) -> bool:
        """Whether `start_reads` can begin to fetch the samples of later batches."""
        return False

    def makes_many_requests(self) -> bool:
        """Whether each sample takes a request, whose Python would hold the GIL for long."""
        return False

    def start_reads(self, keys: Sequence[Any]) -> Sequence[Reads]:
        return ()

    def row_groups(self) -> RowGroups | None:
        """A dataset has these if it can read no single sample."""
        return None

    def digests(self) -> list[int | None]:
        """Hash which samples the keys stand for. Checkpoints rely on these values."""
        return []

    def class_numbers(self) -> ClassNumbers | None:
        return None


class HasAbilities:
    """A dataset of ours that can do more than any other."""

    def _loader_abilities(self) -> Abilities:
        raise NotImplementedError


def abilities_of(dataset: Any) -> Abilities:
    # The type is asked, because a wrapper that forwards attributes must not pass for its content.
    if issubclass(type(dataset), HasAbilities):
        found: Abilities = dataset._loader_abilities()
        return found
    return Abilities(dataset)
