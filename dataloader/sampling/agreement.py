"""Checking that the ranks of a job share out one and the same order.

Each rank leaves a hash in the process group's store, and the first to come sets the standard. No
rank waits for another, so one may still look at its data alone.
"""

import os
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.core.ranks import process_group

# For each subject, these are the marks that this process has had, in order.
_marks: dict[str, list[str]] = {}

is_cut_off = False  # A forked copy of a rank sets this, since the store is not its to use.


def can_compare(rank: int, world_size: int) -> bool:
    """In a part of the group, the ranks may well have other data."""
    group = None if is_cut_off else process_group()
    return group is not None and (group.get_rank(), group.get_world_size()) == (rank, world_size)


def require_same_order(sampler: Any, subject: str, mark: object, remedy: str) -> None:
    own = str(mark)
    if _standard(subject, own) != own:
        raise different_orders(sampler, remedy)


class EpochCheck:
    """Finds out whether the ranks that train together are in one epoch.

    One rank may have run a loop alone, which the others have not counted. The process group counts
    its collectives, so loops that began at one count, and have seen it move, are run together.
    """

    def __init__(self) -> None:
        self._began_at: int | None = None
        self._is_done = False

    def at_batch(self, epoch: int) -> None:
        if self._is_done:
            return
        now = _count_collectives()
        if self._began_at is None:
            self._began_at = now
        if now <= self._began_at:
            return
        self._is_done = True
        other = _standard(f"epoch/{self._began_at}", str(epoch))
        if other != str(epoch):
            raise DataLoaderError(
                f"this rank is in epoch {epoch} and another in epoch {other}, so their shares "
                "would not fit together. A loop that only some ranks run counts as an epoch "
                "there. After it, call loader.set_epoch with the same number on every rank"
            )


def _count_collectives() -> int:
    try:
        return int(process_group().group.WORLD._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):  # The group has ended, or its backend does not count.
        return 0


def _standard(subject: str, own: str) -> str:
    """Marks with one `subject` are matched between the ranks in the order of their first use."""
    marks = _marks.setdefault(subject, [])
    if own not in marks:
        marks.append(own)
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    key = f"dataloader/{attempt}/{subject}/{marks.index(own)}"
    try:
        store = process_group().distributed_c10d._get_default_store()
        return str(store.compare_set(key, "", own).decode())
    except RuntimeError:  # The rank that serves the store has finished, or it cannot do this.
        return own


def different_orders(sampler: Any, remedy: str) -> DataLoaderError:
    return DataLoaderError(
        f"the order of {type(sampler).__name__} differs between the ranks, so their shares would "
        f"repeat some samples and miss others. {remedy}"
    )
