"""Samples that the default collation cannot make a batch of."""

from typing import Any

import numpy as np

from dataloader.core.spec import FrameworkAdapter
from dataloader.workers.collate import ALLOWED_IN_BATCH
from dataloader.workers.transport.buffers import require_room


def _fields(sample: Any) -> Any:
    if isinstance(sample, dict):
        return sample.values()
    return sample if isinstance(sample, list | tuple) else ()


def holds_none(sample: Any, depth: int = 1) -> bool:
    """Whether it is None, or has None among its fields to this depth."""
    if sample is None or depth == 0:
        return sample is None
    return any(holds_none(field, depth - 1) for field in _fields(sample))


def none_error(sample: Any, key: Any) -> TypeError:
    return TypeError(
        f"sample {key!r} {'is' if sample is None else 'holds'} None, which cannot be collated: a "
        f"{ALLOWED_IN_BATCH}. To leave such samples out, pass on_error='skip'"
    )


def require_collatable(sample: Any, adapter: FrameworkAdapter) -> None:
    if holds_none(sample):
        try:  # The user may have registered a collation for None.
            adapter.collate([sample], np.empty)
        except Exception:
            raise TypeError(f"it {'is' if sample is None else 'holds'} None") from None


def check_room(sample: Any, count: int) -> None:
    """Judge a batch by its first sample, before the others have filled the memory."""
    sizes = (_size(part) for part in (sample, *_fields(sample)))
    require_room(count * sum(sizes))


def _size(value: Any) -> int:
    try:
        return int(value.nbytes) if hasattr(type(value), "nbytes") else 0
    except RuntimeError:  # A sparse tensor has no such size.
        return 0
