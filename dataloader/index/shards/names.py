"""The names of a tar shard's members, which only errors need, and only the sidecar has."""

import threading
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.core.rows import Strings
from dataloader.storage import sidecar
from dataloader.storage.spans import StoredFile

_KEPT_NAMES = 2_000_000  # With `on_error`, many samples may fail, in shards that take turns.


class _Names(NamedTuple):
    blocks: NDArray[Any]  # These are sorted.
    names: Strings


class _Kept(threading.local):
    """Each thread has its own, so that no lock can be held at a fork."""

    def __init__(self) -> None:
        self.shards: OrderedDict[str, _Names] = OrderedDict()
        self.count = 0


_kept = _Kept()


def name_at(file: StoredFile, block: int) -> str | None:
    """Return None on a machine that lacks the sidecar."""
    path = sidecar.sidecar_path(file)
    found = _kept.shards.get(path)
    if found is None:
        found = _read(path)
        if found is None:
            return None
        _kept.shards[path] = found
        _kept.count += len(found.blocks)
        while _kept.count > _KEPT_NAMES and len(_kept.shards) > 1:
            _, oldest = _kept.shards.popitem(last=False)
            _kept.count -= len(oldest.blocks)
    at = int(found.blocks.searchsorted(block))
    return found.names.take([at])[0]


def _read(path: str) -> _Names | None:
    offsets = sidecar.read(path)
    if offsets is None:
        return None
    blocks = offsets.arrays["blocks"].astype(np.int64)
    listed = sidecar.unpacked(offsets.arrays["names"])
    order = blocks.argsort(kind="stable")  # A link has the block of its target.
    names = Strings()
    for member in order.tolist():
        names.append(listed[member])
    return _Names(blocks[order], names)
