"""How a dataset offers to write whole batches itself, with no sample objects in between."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dataloader.core.task import Cursor

# Returns an uninitialized C-contiguous array, which may be reused memory.
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

# One field of a batch: a finished array or tensor, or a list of values still to be collated.
Column = Any


class Sole(list[Column]):
    """The one column of samples that are bare values, not tuples."""


class Filler(Protocol):
    """Gives the values that indexing the dataset and collating by default would give."""

    @property
    def description(self) -> str: ...

    @property
    def library_only(self) -> bool:
        """Whether `fill` runs none of the user's code, so that threads can share it."""

    @property
    def remedies(self) -> Mapping[str, str]:
        """What the user can do about each stage, should it be the slowest."""

    def fill(self, keys: Sequence[Any], cursor: Cursor, allocate: Allocate) -> Sequence[Column]:
        """Load a batch, visiting the keys through `cursor.walk`."""


class Obstacle(str):
    """A reason for the plain path that the user can remove."""

    remedy: str

    def __new__(cls, reason: str, remedy: str = "") -> "Obstacle":
        obstacle = super().__new__(cls, reason)
        obstacle.remedy = remedy
        return obstacle


def find_filler(dataset: Any) -> Filler | str:
    """The dataset's filler, or the reason why it has none."""
    # On the type: a wrapper that forwards attributes must not pass for what it wraps.
    offer = getattr(type(dataset), "_batch_filler", None)
    if offer is None:
        return f"{type(dataset).__name__} loads its own samples"
    filler: Filler | str = offer(dataset)
    return filler


def is_library_code(dataset: Any) -> bool:
    """Whether this library alone loads the dataset's samples, so that threads can share it."""
    ask = getattr(type(dataset), "_is_library_code", None)
    return ask is not None and bool(ask(dataset))
