"""The samples of Parquet files, of which only whole row groups can be read."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, BinaryIO, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.abilities import Reads, RowGroups
from dataloader.core.credentials import Secret
from dataloader.core.messages import Option
from dataloader.core.steps import READ, timed_as
from dataloader.core.stored import Keys
from dataloader.index.shards.groups import Files, GroupReader, RowGroup, WantedColumns
from dataloader.index.shards.nesting import load_json, require_shallow
from dataloader.index.shards.table import (
    LabelChoice,
    ShardTable,
    choose_labels,
    listing,
    match_name,
    misfit,
)
from dataloader.storage import parquet
from dataloader.storage.sidecar import Offsets
from dataloader.storage.spans import MAX_MEMBER_BYTES, Content, Storage, StoredFile, too_large

KEPT_BYTES = 512 << 20  # Each process keeps this much of the row groups that it has read last.
MAX_GROUP_BYTES = 4 << 30

_BYTES_PER_VALUE = 64  # This is about what Python adds.


class ParquetTable(ShardTable):
    """The arrays have a row for each row group."""

    _stored_as: ClassVar[Keys] = {
        "_footers": "footers",
        "_arrays": "arrays",
        "_group_ends": "group ends",
        "_is_json": "is json",
        "_has_own_versions": "has own versions",
        "_reader": None,
    }

    _reader: GroupReader | None = None
    # Workers and copies check the versions that this run has seen. A stored pickle starts anew.
    _has_own_versions = Secret(False, instead=False)

    def __init__(
        self,
        storage: Storage,
        files: list[StoredFile],
        scans: Iterable[Offsets],
        image: str | None,
        label: LabelChoice,
    ) -> None:
        parquet.import_pyarrow()  # A fork during an import would leave a lock held.
        self.storage = storage
        self.files = files
        self.ends = []
        self._footers: list[list[int]] = []
        parts: dict[str, list[NDArray[Any]]] = {}
        for shard, (file, offsets) in enumerate(zip(files, scans, strict=True)):
            if not shard:
                self._choose_columns(file, offsets.facts, image, label)
            for name, array in self._groups_of(file, shard, offsets).items():
                parts.setdefault(name, []).append(array)
            self.ends.append((self.ends[-1] if shard else 0) + int(parts["rows"][-1].sum()))
            self._footers.append(offsets.facts["footer"])
        self._arrays = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        self._group_ends = self._arrays["rows"].cumsum()
        self._has_own_versions = Secret(True, instead=False)

    @timed_as(READ)
    def open(self, path: Any) -> BinaryIO:
        ((_, group, place),) = self._places([path.row])
        content = group.images[place]
        if content is None:
            where = group.paths and group.paths[place]
            raise OSError(
                f"the row has only the path {where!r}" if where else "the row has no image"
            )
        if len(content) > MAX_MEMBER_BYTES:
            raise too_large(len(content))
        return io.BytesIO(content)

    def read_many(self, paths: Sequence[Any], max_bytes: int) -> Sequence[Content | None]:
        contents: list[Content | None] = [None] * len(paths)
        with suppress(OSError):  # `open` will say what is wrong.
            for at, group, place in self._places([path.row for path in paths]):
                content = group.images[place]
                if content is not None and len(content) <= max_bytes:
                    contents[at] = bytes(content)  # A view would keep its whole page in memory.
        return contents

    def labels(self, rows: Sequence[int], column: int) -> list[Any]:
        values: list[Any] = [None] * len(rows)
        for at, group, place in self._places(rows):
            value = group.labels[column][place]
            if isinstance(value, list | dict):
                require_shallow(value)
            values[at] = load_json(value) if self._is_json[column] and value is not None else value
        return values

    def member_name(self, row: int, column: int | None) -> str:
        return f"column {self.image_name if column is None else self.label_names[column]!r}"

    def start_row_reads(self, rows: Sequence[int], retry: bool) -> Sequence[Reads]:
        groups = dict.fromkeys(self._group_ends.searchsorted(rows, "right").tolist())
        reader = self._own_reader()
        wanted = (group for group in groups if reader.groups.find(group) is None)
        return reader.start_reads({group: self._place_of(group) for group in wanted}, retry)

    def row_groups(self) -> RowGroups | None:
        largest = int(self._arrays["sizes"].max(initial=1))
        return RowGroups(self._group_ends, max(KEPT_BYTES // largest, 2))

    def _choose_columns(
        self, file: StoredFile, facts: dict[str, Any], image: str | None, label: LabelChoice
    ) -> None:
        kinds = facts["columns"]
        structs, blobs = ([n for n in kinds if kinds[n] == kind] for kind in ("image", "bytes"))
        if image is not None:
            self.image_name = match_name(file, "column of images", image, structs + blobs)
        elif len(found := structs or blobs) == 1:
            self.image_name = found[0]
        elif found:
            raise misfit(
                file, f"has several images: {listing(found)}. Pass ", Option("image"), " with one"
            )
        else:
            raise misfit(file, f"has no column with the bytes of images, only {listing(kinds)}")
        others = [name for name in kinds if name != self.image_name]
        if label is None:  # pandas adds its index under such a name.
            others = [name for name in others if name not in structs and name[:2] != "__"]
        self.label_names = choose_labels(file, label, others)
        masks = [name for name in self.label_names if name in structs]
        if masks:
            problem = (
                f"has an image in {masks[0]!r}, which could not follow the transform as a label"
            )
            raise misfit(file, problem)
        self._is_json = [kinds[name] == "json" for name in self.label_names]
        if len(self.label_names) == 1:
            self.classes = facts["classes"].get(self.label_names[0])

    def _groups_of(self, file: StoredFile, shard: int, offsets: Offsets) -> dict[str, NDArray[Any]]:
        columns = list(offsets.facts["columns"])
        rows = offsets.arrays["rows"].astype(np.int64)
        missing = [n for n in (self.image_name, *self.label_names) if n not in columns]
        if missing:
            raise misfit(file, f"has no column {missing[0]!r}. It has {listing(columns)}")
        classes = offsets.facts["classes"].get(self.label_names[0]) if self.classes else None
        if classes is not None and classes != self.classes:
            raise misfit(file, f"numbers its classes in another way than {self.files[0].name}")
        chosen = [columns.index(name) for name in (self.image_name, *self.label_names)]
        starts, lengths, sizes = (
            offsets.arrays[name].astype(np.int64).reshape(len(rows), len(columns))[:, chosen]
            for name in ("starts", "lengths", "sizes")
        )
        sizes = sizes.sum(1) + rows * len(chosen) * _BYTES_PER_VALUE
        if sizes.max(initial=0) > MAX_GROUP_BYTES:
            raise misfit(file, f"has {parquet.over_the_limit(sizes.max(), MAX_GROUP_BYTES)}")
        places = {"shards": np.full(len(rows), shard), "numbers": np.arange(len(rows))}
        return {**places, "rows": rows, "starts": starts, "lengths": lengths, "sizes": sizes}

    def _own_reader(self) -> GroupReader:
        # The parent's locks may have been held at the fork.
        reader = self._reader
        if reader is None or reader.pid != os.getpid():
            # A file may have been copied since a pickle was stored, or to another machine's disk.
            is_known = self.storage.is_remote and self._has_own_versions.value
            columns = WantedColumns(self.image_name, self.label_names, MAX_GROUP_BYTES)
            files = Files(self.storage, self.files, self._footers, is_known)
            reader = self._reader = GroupReader(files, columns, KEPT_BYTES)
        return reader

    def _places(self, rows: Sequence[int]) -> Iterator[tuple[int, parquet.Group, int]]:
        """Yield each row's position in `rows`, its group and its place there, group by group."""
        numbers = self._group_ends.searchsorted(rows, "right")
        places = (rows - self._group_ends[numbers] + self._arrays["rows"][numbers]).tolist()
        reader = self._own_reader()
        in_order = sorted(zip(numbers.tolist(), range(len(rows)), strict=True))
        for number, pairs in groupby(in_order, itemgetter(0)):
            group = reader.groups.find(number) or reader.read(number, self._place_of(number))
            yield from ((at, group, places[at]) for _, at in pairs)

    def _place_of(self, group: int) -> RowGroup:
        arrays = self._arrays
        return RowGroup(
            shard=arrays["shards"].item(group),
            number=arrays["numbers"].item(group),
            size=arrays["sizes"].item(group),
            starts=arrays["starts"][group].tolist(),
            lengths=arrays["lengths"][group].tolist(),
        )
