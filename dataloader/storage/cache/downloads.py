"""Keeping downloaded bytes in a cache file."""

import hashlib
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from dataloader.core.stored import Keys, Stored
from dataloader.core.tally import timing
from dataloader.storage.cache.cache import Cache
from dataloader.storage.cache.store import Grid, Record, record_size
from dataloader.storage.spans import WHOLE, Content, Span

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


class FileCache(Stored):
    """The key of a range has its file's version. A loose object's is known only by asking.

    So such an object is stored with its stamp, and used once the server has confirmed that in this
    run. The workers of a run note this in `confirmed`, a cache in memory that ends with the run.
    """

    _stored_as: ClassVar[Keys] = {
        "_cache": "cache",
        "_unusable": "unusable",
        "_confirmed": "confirmed",
    }

    _confirmed: "FileCache | None" = None

    def __init__(self, cache: Cache, confirmed: Cache | None = None) -> None:
        self._cache = cache
        self._unusable = set[bytes]()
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
        with timing("cache"), self._cache.opened() as store:
            if store is None:
                return found
            for span, (record, _) in zip(spans, store.find(list(map(_key, spans))), strict=True):
                if record is None:
                    continue
                content = _content_of(record)
                if content is None:
                    self._unusable.add(_key(span))
                else:
                    found[span] = content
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
                grid = _as_grid(data)
                try:
                    if store.has_room(record_size(grid.size, grid.depth)):
                        store.add(key, grid, replace=key in self._unusable)
                        self._unusable.discard(key)
                except OSError as error:
                    self._cache.fail(error)


def _as_grid(data: bytes) -> Grid:
    rows = math.ceil(len(data) / _WIDEST)
    columns = math.ceil(len(data) / rows)
    return Grid(data.ljust(columns * rows, b"\0"), (columns, rows))


def _content_of(record: Record) -> Content | None:
    data = record.read()
    if data is None:
        return None
    (length,) = _LENGTH.unpack_from(data)
    return None if length == _FORGOTTEN else memoryview(data)[_LENGTH.size :][:length]


def _packed(loose: Stamped) -> bytes:
    stamp = loose.stamp.encode()
    return b"".join([_STAMP_LENGTH.pack(len(stamp)), stamp, loose.content])


def _stamped(record: Content) -> Stamped:
    end = _STAMP_LENGTH.size + _STAMP_LENGTH.unpack_from(record)[0]
    return Stamped(record[end:], bytes(record[_STAMP_LENGTH.size : end]).decode())
