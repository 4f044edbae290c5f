"""Fetching the row groups of Parquet files in one process, and noticing a file that has changed.

A footer grows with the number of row groups, so it is read once and not with each of them. Nor
would it show every change. Instead the file's version is checked after each row group's bytes have
been read: by the download if they come from a server, and here if they come from a disk.
"""

import os
import threading
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from dataloader.core.abilities import READ_AHEAD_BYTES, Reads
from dataloader.core.cancellation import check_cancelled
from dataloader.core.tally import timing
from dataloader.index.shards.kept import Kept
from dataloader.storage import parquet
from dataloader.storage.spans import Content, Span, Storage, StoredFile, changed, checked

_FOOTER_BYTES = 32 << 20  # Footers of this size in all are kept.
_OF_THE_SERVER = ConnectionError, TimeoutError, PermissionError, FileNotFoundError
_LOCAL_WINDOW = 1 << 20
_REMOTE_WINDOW = 16 << 20


class RowGroup(NamedTuple):
    """A row group. The image's column comes first in the lists."""

    shard: int
    number: int
    size: int
    starts: list[int]
    lengths: list[int]


class WantedColumns(NamedTuple):
    image: str
    labels: list[str]
    limit: int


class Files:
    """Unless their versions are known, those count that this process sees first."""

    def __init__(
        self, storage: Storage, files: list[StoredFile], footers: list[list[int]], is_known: bool
    ) -> None:
        self.storage = storage
        self._listed = files
        self._footers = footers
        self._seen = dict(enumerate(files)) if is_known else {}

    def __getitem__(self, shard: int) -> StoredFile:
        self.meet(shard)
        return self._seen[shard]._replace(tail=tuple(self._footers[shard]))

    def meet(self, shard: int) -> None:
        if shard not in self._seen:
            self._seen.setdefault(shard, self._look_at(shard))

    def footer_span(self, shard: int) -> Span:
        file = self[shard]
        (length, _) = self._footers[shard]
        return file._replace(tail=()), file.size - length, length

    def checked_footer(self, shard: int, found: Content | OSError) -> Content:
        footer = checked(found)
        _, checksum = self._footers[shard]
        if zlib.crc32(footer) != checksum:
            raise changed()
        return footer

    def require_unchanged(self, shard: int) -> None:
        """A new link or new permissions change only the second of a local file's two times."""
        if self.storage.is_remote or (now := self._look_at(shard)) == self._seen[shard]:
            return
        if now.version.split()[0] != self._seen[shard].version.split()[0]:
            raise changed()
        self.checked_footer(shard, self.storage.read([self.footer_span(shard)])[0])
        self._seen[shard] = now

    def _look_at(self, shard: int) -> StoredFile:
        (now,) = self.storage.find([self._listed[shard].address], globs=False)
        if now.size != self._listed[shard].size:
            raise changed()
        return now


class GroupReader:
    def __init__(self, files: Files, columns: WantedColumns, budget: int) -> None:
        self.pid = os.getpid()
        self._files = files
        self._columns = columns
        self.groups = Kept[parquet.Group](budget)
        self._footers = Kept[parquet.Footer](_FOOTER_BYTES)
        self._starting = threading.Lock()

    def start_reads(self, places: Mapping[int, RowGroup], retry: bool) -> Sequence[Reads]:
        """Threads take turns here, or each would begin its own download of the same row group."""
        for place in places.values():
            self._files.meet(place.shard)  # This may wait for a server, so it holds no lock.
        with self._starting:
            wanted = (place for key, place in places.items() if self.groups.find(key) is None)
            spans = dict.fromkeys(span for place in wanted for span in self._spans(place))
            return self._files.storage.start_reads(list(spans), retry)

    def _spans(self, place: RowGroup) -> list[Span]:
        """List what is fetched ahead. Images that take more than that come in parts, later."""
        file = self._files[place.shard]
        has_footer = self._footers.find(place.shard) is not None
        spans = [] if has_footer else [self._files.footer_span(place.shard)]
        pairs = zip(place.starts, place.lengths, strict=True)
        return spans + [(file, start, size) for start, size in pairs if size <= READ_AHEAD_BYTES]

    def read(self, key: int, place: RowGroup) -> parquet.Group:
        check_cancelled()
        storage = self._files.storage
        # While this is held, other threads find the download, until the row group is kept.
        _reads = self.start_reads({key: place}, retry=False) if storage.is_remote else ()
        group = self.groups.find(key)
        if group is not None:
            return group
        spans = self._spans(place) if storage.is_remote else []
        fetched = dict(zip(spans, storage.read(spans), strict=True))
        try:
            with timing("read"):
                return self.groups.add(
                    key, place.size, partial(self._unpack, place, fetched, spans)
                )
        except OSError as error:
            if not isinstance(error, _OF_THE_SERVER):
                storage.forget(spans)
            raise

    def _unpack(
        self, place: RowGroup, fetched: dict[Span, Content | OSError], used: list[Span]
    ) -> parquet.Group:
        """Any further span that this reads is added to `used`."""
        files = self._files
        shard = place.shard
        file = files[shard]
        storage = files.storage

        def fetch(start: int, size: int) -> Content:
            for (_, first, length), found in fetched.items():
                if first <= start and start + size <= first + length:
                    return memoryview(checked(found))[start - first :][:size]
            span = file, start, size
            used.append(span)
            return checked(storage.read([span])[0])

        def read_footer() -> parquet.Footer:
            found = fetched.get(span) or storage.read([span])[0]
            return parquet.Footer(files.checked_footer(shard, found))

        span = files.footer_span(shard)
        _, _, footer_size = span
        footer = self._footers.add(shard, footer_size, read_footer)
        window = _LOCAL_WINDOW
        if storage.is_remote:
            window = READ_AHEAD_BYTES if place.lengths[0] <= READ_AHEAD_BYTES else _REMOTE_WINDOW
        source = parquet.GroupFile(footer, fetch, file.size, window)
        try:
            return parquet.read_group(source, place.number, *self._columns)
        finally:  # A change also explains any error.
            files.require_unchanged(shard)
