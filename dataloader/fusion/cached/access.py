"""One worker's way into the loader's cache, and which images it lets in.

Each decoded image has a *note*, which is a small record of all but its pixels. The pixels are in
other records. Nothing is ever evicted, since shuffled epochs would then hit nothing. So an image
that will never come again must be kept out:

- Bytes that the dataset has just encoded itself, to add compression noise, are never looked up.
- A map-style dataset comes round again. Its files are let in at once, and so are its bytes in the
  first pass over it.
- A stream may never repeat. It is let in at once only until a part of the budget is spent.
- Any other image leaves just its note, and is let in when it comes a second time.
"""

import hashlib
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dataloader.core.sizes import Size
from dataloader.fusion.cached.leading import LeadingSteps
from dataloader.fusion.cached.notes import note_as_bytes
from dataloader.fusion.patience import Patience
from dataloader.storage.cache.cache import Cache
from dataloader.storage.cache.origins import Origin
from dataloader.storage.cache.store import Grid, Store, record_size

TINY_PIXELS = 32 * 32  # An image of no more than these is decoded as quickly as it is looked up.

_SHARE_ON_TRUST = 0.25
_LONGEST_NOTE = 1 << 16
# After this many cheap images in a row, a decoder is not looked up for `_REST` times as many.
_CHEAP_IMAGES = 32
_REST = 32


def make_key(decoder: str, origin: Origin) -> bytes:
    """`decoder` has all else that decides the result. Disk caches rely on these exact bytes."""
    return hashlib.blake2b(decoder.encode() + b"\0" + origin.identity, digest_size=16).digest()


def key_of_part(key: bytes, part: str) -> bytes:
    return hashlib.blake2b(key + part.encode(), digest_size=16).digest()


class CacheAccess:
    """It belongs to one thread, and lasts for one loop."""

    def __init__(self, cache: Cache, is_stream: bool) -> None:
        self.cache = cache
        self.store: Store | None = None
        self.encoded_lengths: deque[int] = deque(maxlen=16)
        self.is_in_batch = False
        # Each of these gives what to call at the end of the batch, as a weak reference does.
        self.before_end: list[Callable[[], Callable[[], Any] | None]] = []
        self.leading_steps: dict[str, LeadingSteps] = defaultdict(LeadingSteps)
        self.patience: dict[str, Patience] = defaultdict(lambda: Patience(_CHEAP_IMAGES, _REST))
        self._is_stream = is_stream
        self._is_first_pass = False

    def begin_batch(self, is_first_pass: bool) -> None:
        self._is_first_pass = is_first_pass
        self.encoded_lengths.clear()
        self.is_in_batch = True
        try:
            self.store = self.store or _store_of(self.cache)
            if self.store is not None:
                self.store.catch_up()
        except OSError as error:
            self._drop_store(error)

    def end_batch(self) -> None:
        self.is_in_batch = False
        self.before_end.clear()

    def store_the_rest(self) -> int:
        """Call this once a batch is whole. It returns the size of the cache."""
        while self.before_end:
            call = self.before_end.pop()()
            if call is not None:
                call()
        try:
            return 0 if self.store is None else self.store.used_bytes()
        except OSError as error:
            self._drop_store(error)
            return 0

    def _drop_store(self, error: OSError) -> None:
        self.store = None
        self.cache.fail(error)

    def was_just_encoded(self, origin: Origin) -> bool:
        return not origin.is_file and origin.length in self.encoded_lengths

    def trusts(self, origin: Origin) -> bool:
        """Whether an image that comes for the first time is likely to come again."""
        if self._is_first_pass:
            return True
        if self._is_stream:
            return self.store is not None and not self.store.is_filled_to(_SHARE_ON_TRUST)
        return origin.is_file

    def has_room(self, size: Size, depth: int) -> bool:
        if self.store is None or self.cache.is_resting():
            return False
        return self.store.has_room(record_size(size, depth))

    def add_note(self, key: bytes, note: Any, replace: bool) -> None:
        text = note_as_bytes(note)
        if len(text) <= _LONGEST_NOTE:
            self.add(key, Grid(text, (len(text), 1)), replace)

    def add(self, key: bytes, grid: Grid, replace: bool) -> None:
        """With `replace`, the new record hides a damaged one."""
        if self.store is None or not self.has_room(grid.stored_size, grid.depth):
            return
        try:
            self.store.add(key, grid, replace=replace)
        except OSError as error:
            self.cache.fail(error)


class _ThisThread(threading.local):
    access: CacheAccess | None = None

    def __init__(self) -> None:
        self.stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()


this_thread = _ThisThread()


def _store_of(cache: Cache) -> Store | None:
    """A lazy image keeps its store open for as long as it lives, so later loops share that."""
    store = this_thread.stores.get(id(cache))
    if store is None or not store.is_current():
        store = cache.open()
        if store is not None:
            store.close_when_dropped()
            this_thread.stores[id(cache)] = store
    return store


@contextmanager
def caching_with(access: CacheAccess | None) -> Iterator[None]:
    """Within this block, the decoders of this thread use that cache, or none."""
    outer = this_thread.access
    this_thread.access = access
    try:
        yield
    finally:
        this_thread.access = outer


def is_caching(*args: Any, **kwargs: Any) -> bool:
    return this_thread.access is not None


def _forget() -> None:
    """A fork shares the parent's open file, and so would not be kept out by its lock."""
    this_thread.access = None
    this_thread.stores = weakref.WeakValueDictionary()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
