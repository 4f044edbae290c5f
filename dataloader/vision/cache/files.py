"""Keeping downloaded bytes in a cache file, each run of them stored as if it were a grey image."""

import hashlib
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dataloader.core.dataset import Unsupported
from dataloader.sampling.context import timing
from dataloader.vision.cache.session import Cache, make_cache
from dataloader.vision.cache.store import record_size
from dataloader.vision.decode import Pixels
from dataloader.vision.ops.geometry import View
from dataloader.vision.storage import WHOLE, Content, Span, Storage
from dataloader.vision.trials import choose_kernel

_LENGTH = struct.Struct("<Q")  # This comes first, since the last row is padded.
_FORGOTTEN = 2**64 - 1  # As a length, this says that there are no bytes.
_WIDEST = 1 << 20
_STAMP_LENGTH = struct.Struct("<I")


class Stamped(NamedTuple):
    """A loose object, and what its server told of its version, which may be nothing."""

    content: Content
    stamp: str
    is_stored: bool = True


def _key(span: Span) -> bytes:
    """Disk caches rely on these exact bytes."""
    file, start, size = span
    kind = "object" if size == WHOLE else "bytes"
    text = f"{kind}\0{file.name}\0{file.size}\0{file.version}\0{start}\0{size}"
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


class FileCache:
    """The key of a range has its file's version. A loose object's is known only by asking.

    So such an object is stored with its stamp, and used once the server has confirmed that in this
    run. The workers of a run note this in `confirmed`, a cache in memory that ends with the run.
    """

    _confirmed: "FileCache | None" = None

    def __init__(self, cache: Cache, confirmed: Cache | None = None) -> None:
        self._cache, self._unusable = cache, set[bytes]()
        self._confirmed = None if confirmed is None else FileCache(confirmed)

    def look_up(self, spans: Sequence[Span]) -> tuple[dict[Span, Content], dict[Span, Stamped]]:
        """Return what can be used at once, and the objects that the server has yet to confirm."""
        found = self.find(spans)
        objects = {span: _stamped(found.pop(span)) for span in list(found) if span[2] == WHOLE}
        if objects and self._confirmed is not None:
            for span, stamp in self._confirmed.find(list(objects)).items():
                if stamp == objects[span].stamp.encode():
                    found[span] = objects.pop(span).content
        return found, objects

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

    def add(self, fetched: Mapping[Span, Content], replace: bool = False) -> None:
        if replace:
            self._unusable.update(map(_key, fetched))
        with timing("cache"):
            self._write((_key(span), _LENGTH.pack(len(c)) + c) for span, c in fetched.items())

    def add_objects(self, objects: Mapping[Span, Stamped]) -> None:
        new = {span: _packed(each) for span, each in objects.items() if not each.is_stored}
        self.add(new, replace=True)
        if self._confirmed is None:
            return
        # A cache that is full keeps the old bytes, which an empty stamp would not tell apart.
        unstamped = [span for span in new if not objects[span].stamp]
        stored = self.find(unstamped) if unstamped else {}
        outdated = {span for span in stored if bytes(stored[span]) != new[span]}
        stamps = {s: each.stamp.encode() for s, each in objects.items() if s not in outdated}
        self._confirmed.add(stamps, replace=True)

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


def _packed(loose: Stamped) -> bytes:
    stamp = loose.stamp.encode()
    return b"".join([_STAMP_LENGTH.pack(len(stamp)), stamp, loose.content])


def _stamped(record: Content) -> Stamped:
    end = _STAMP_LENGTH.size + _STAMP_LENGTH.unpack_from(record)[0]
    return Stamped(record[end:], bytes(record[_STAMP_LENGTH.size : end]).decode())


def cache_for(
    storage: Storage | None, cache: Any, size: Any, title: str, rows: int
) -> Cache | None:
    """Return the cache for decoded images. A remote storage takes it for its bytes instead."""
    made = make_cache(cache, size, title, rows)
    if made is None or storage is None or not storage.is_remote:
        return made
    confirmed = None
    if getattr(storage, "has_loose_objects", False):
        confirmed = make_cache("memory", None, f"/run {os.urandom(16).hex()}", rows)
    storage.cache = FileCache(made, confirmed)  # type: ignore[attr-defined]
    return None
