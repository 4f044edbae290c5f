"""The cache of a dataset or a loader. A cache that fails costs time and nothing else."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import ClassVar

from dataloader.core.stored import Keys, Stored
from dataloader.storage.cache.locations import CacheLocation, Folder
from dataloader.storage.cache.store import Store

_REST = 30.0  # After a failure, nothing is written for this many seconds.


class Cache(Stored):
    """It keeps no file open, so threads and forks share it."""

    # `_resting_until` is not stored, as another machine has another clock.
    _stored_as: ClassVar[Keys] = {
        "_place": "location",
        "_rows": "rows",
        "_size": "budget",
        "_warned": "warned",
        "_resting_until": None,
    }
    _resting_until = 0.0

    def __init__(self, place: CacheLocation, rows: int, budget: int | None) -> None:
        self._place = place
        self._rows = rows
        self._size = budget
        self._warned = False
        self._open().close()  # A folder that cannot be used is an error now.

    @contextmanager
    def opened(self) -> Iterator[Store | None]:
        store = self.open()
        try:
            yield store
        finally:
            if store is not None:
                store.close()

    def open(self) -> Store | None:
        try:
            return self._open()
        except OSError as error:
            self.fail(error)
            return None

    def budget(self) -> int:
        return self._size or self._place.default_budget()

    def remedy(self) -> str:
        """Say what to do about images that are decoded although there is a cache."""
        path = self._place.path
        title = self._place.title
        budget = self.budget()
        if self.is_resting() or not os.access(path, os.W_OK):
            return f"make the cache {title} writable"
        if os.path.getsize(path) > budget - max(budget / 50, 1 << 20):
            return f"the cache {title} is full, so raise cache_size, or delete it if it is stale"
        return "let one epoch fill the cache, and if one has, look for a warning about it"

    def fail(self, error: OSError) -> None:
        self._resting_until = time.monotonic() + _REST
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"Cannot add to the cache {self._place.title}: {error.strerror or error}. Images "
                "that are not in it are decoded each time.",
                stacklevel=1,
            )

    def is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def _open(self) -> Store:
        open_store = partial(Store, self._place.path, self._rows, self.budget)
        if not isinstance(self._place, Folder):
            return open_store(create=False)  # Once its owner has gone, nobody would remove it.
        try:
            return open_store()
        except (FileNotFoundError, NotADirectoryError):
            os.makedirs(os.path.dirname(self._place.path), 0o700, exist_ok=True)
            return open_store()
