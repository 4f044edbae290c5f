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
    """Samplers with one `subject` are matched between the ranks in the order of their first use."""
    marks = _marks.setdefault(subject, [])
    own = str(mark)
    if own not in marks:
        marks.append(own)
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    key = f"dataloader/{attempt}/{subject}/{marks.index(own)}"
    try:
        store = process_group().distributed_c10d._get_default_store()
        first = store.compare_set(key, "", own).decode()
    except RuntimeError:  # The rank that serves the store has finished, or it cannot do this.
        return
    if first != own:
        raise different_orders(sampler, remedy)


def different_orders(sampler: Any, remedy: str) -> DataLoaderError:
    return DataLoaderError(
        f"the order of {type(sampler).__name__} differs between the ranks, so their shares would "
        f"repeat some samples and miss others. {remedy}"
    )
