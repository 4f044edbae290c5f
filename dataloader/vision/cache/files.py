"""Keeping downloaded bytes in a cache file, each run of them stored as if it were a grey image."""

import hashlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dataloader.core.dataset import Unsupported
from dataloader.sampling.context import timing
from dataloader.vision.cache.session import Cache, make_cache
from dataloader.vision.cache.store import record_size
from dataloader.vision.decode import Pixels
from dataloader.vision.ops.geometry import View
from dataloader.vision.storage import Content, Span, Storage
from dataloader.vision.trials import choose_kernel

_LENGTH = struct.Struct("<Q")  # This comes first, since the last row is padded.
_FORGOTTEN = 2**64 - 1  # As a length, this says that there are no bytes.
_WIDEST = 1 << 20


def _key(span: Span) -> bytes:
    """Disk caches rely on these exact bytes."""
    file, start, size = span
    text = f"bytes\0{file.name}\0{file.size}\0{file.version}\0{start}\0{size}"
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


class FileCache:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._unusable = cache, set[bytes]()

    def find(self, spans: Sequence[Span]) -> dict[Span, Content]:
        found: dict[Span, Content] = {}
        kernel = choose_kernel()
        with timing("cache"), self._cache.opened() as store:
            if store is None or isinstance(kernel, Unsupported):
                return found
            for span, (record, _) in zip(spans, store.find(list(map(_key, spans))), strict=True):
                pixels = record and kernel.pixels(record, View.whole(record.size))
                length = _LENGTH.unpack_from(pixels.data)[0] if pixels else _FORGOTTEN
                if pixels and length != _FORGOTTEN:
                    found[span] = memoryview(pixels.data)[_LENGTH.size :][:length]
                elif record:
                    self._unusable.add(_key(span))
        return found

    def add(self, fetched: Mapping[Span, Content]) -> None:
        with timing("cache"):
            self._write((_key(span), _LENGTH.pack(len(c)) + c) for span, c in fetched.items())

    def forget(self, spans: Sequence[Span]) -> None:
        """Records are only ever added, so a newer one hides each of these."""
        keys = list(map(_key, self.find(spans)))
        self._unusable.update(keys)
        self._write((key, _LENGTH.pack(_FORGOTTEN)) for key in keys)

    def _write(self, records: Iterable[tuple[bytes, bytes]]) -> None:
        with self._cache.opened() as store:
            for key, data in records:
                if store is None or self._cache.is_resting():
                    return
                height = -(-len(data) // _WIDEST)
                size = -(-len(data) // height), height
                try:
                    if store.has_room(record_size(size, "L")):
                        pixels = Pixels(data.ljust(size[0] * height, b"\0"), size, "L")
                        store.add(key, pixels, prepared=False, replace=key in self._unusable)
                        self._unusable.discard(key)
                except OSError as error:
                    self._cache.fail(error)


def cache_for(
    storage: Storage | None, cache: Any, size: Any, title: str, rows: int
) -> Cache | None:
    """Return the cache for decoded images. A remote storage takes it for its bytes instead."""
    made = make_cache(cache, size, title, rows)
    if made is None or storage is None or not storage.is_remote:
        return made
    storage.cache = FileCache(made)  # type: ignore[attr-defined]
    return None
