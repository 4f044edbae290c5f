"""What the training process tells a worker of the changes to one object."""

from typing import Any, NamedTuple

from dataloader.core.walk import is_plain
from dataloader.workers.changes.places import Absent, Path


class NeedsNewWorkers(Exception):
    """A change cannot be sent, or does not fit a worker's copy."""


class Unsent:
    """This class stands for a value that cannot be pickled, such as an open file."""


class Former(NamedTuple):
    """It stands for an earlier value that is too large to be sent along."""

    length: int | None


class Change(NamedTuple):
    key: Any
    was: Any  # This is a plain value, `Absent` or a `Former`.
    now: Any


class Fields(NamedTuple):
    """Attributes, variables or the items of a dict have been set or deleted."""

    way: str
    changes: list[Change]
    is_emptied: bool = False


class Entries(NamedTuple):
    """Some entries of a list are new."""

    former_length: int
    length: int
    places: list[int] | None  # None stands for all.
    values: list[Any]


class Elements(NamedTuple):
    """Some elements of an array or tensor are new."""

    shape: tuple[int, ...]
    mask: Any  # It has a bit for each element, and None stands for all.
    values: Any


class Members(NamedTuple):
    added: set[Any]
    removed: set[Any]


class WholeCopy(NamedTuple):
    """A frame, a deque or an array of the standard library has this content now."""

    copy: Any


Edit = Fields | Entries | Elements | Members | WholeCopy


class Patch(NamedTuple):
    path: Path
    edit: Edit


class Update(NamedTuple):
    """All that a worker has to catch up on before a loop."""

    patches: bytes  # It is empty if there are none.
    epoch: int | None  # The worker passes this on to its dataset's `set_epoch`.


def summary(value: Any) -> Any:
    if value is Absent or (is_plain(value) and not isinstance(value, str | bytes)):
        return value
    return value if type(value) is str and len(value) < 4096 else Former(length_of(value))


def length_of(value: Any) -> int | None:
    if type(value) in (list, tuple, dict, set):
        return len(value)
    shape = getattr(value, "shape", None) if hasattr(type(value), "shape") else None
    return shape[0] if isinstance(shape, tuple) and shape else None
