"""The samples of Parquet files, of which only whole row groups can be read."""

import copy
import io
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from dataloader.core.dataset import Reads
from dataloader.sampling.blocks import RowGroups
from dataloader.sampling.context import check_cancelled, timing
from dataloader.vision.shards.nesting import load_json
from dataloader.vision.shards.table import (
    LabelChoice,
    ShardTable,
    choose_labels,
    listing,
    match_name,
    misfit,
)
from dataloader.vision.storage import (
    MAX_MEMBER_BYTES,
    Span,
    Storage,
    StoredFile,
    checked,
    parquet,
    too_large,
)
from dataloader.vision.storage.sidecar import Offsets

KEPT_BYTES = 512 << 20  # Each process keeps this much of the row groups that it has read last.
MAX_GROUP_BYTES = 4 << 30

_BYTES_PER_VALUE = 64  # This is about what Python adds.

Group = list[list[Any]]  # It has the values of the image column, and then those of each label.


class _KeptGroups:
    """One process's row groups. Its threads share them."""

    def __init__(self) -> None:
        self.pid, self._size = os.getpid(), 0
        self._groups: OrderedDict[int, tuple[Group, int]] = OrderedDict()
        self._lock, self._turns = threading.Lock(), [threading.Lock() for _ in range(61)]

    def find(self, number: int) -> Group | None:
        with self._lock:
            if number not in self._groups:
                return None
            self._groups.move_to_end(number)
            return self._groups[number][0]

    def add(self, number: int, size: int, read: Callable[[], Group]) -> Group:
        """`read` must not wait for a server, as another thread may be waiting for it."""
        with self._turns[number % len(self._turns)]:
            if (group := self.find(number)) is None:
                group = read()
                with self._lock:
                    self._groups[number], self._size = (group, size), self._size + size
                    while self._size > KEPT_BYTES and len(self._groups) > 2:
                        self._size -= self._groups.popitem(last=False)[1][1]
            return group


class ParquetTable(ShardTable):
    """The arrays have a row for each row group."""

    def __init__(
        self,
        storage: Storage,
        files: list[StoredFile],
        scans: Iterable[Offsets],
        image: str | None,
        label: LabelChoice,
    ) -> None:
        parquet.import_pyarrow()  # A fork during an import would leave a lock held.
        self.storage, self.files, self.ends = storage, files, []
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
        self._kept = _KeptGroups()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        vars(self).update(stored, _kept=_KeptGroups())

    def open(self, path: Any) -> BinaryIO:
        (value,) = self._values([path.row], 0)
        if not isinstance(content := _image_bytes(value), bytes):
            where = value.get("path") if isinstance(value, dict) else None
            raise OSError(
                f"the row has only the path {where!r}" if where else "the row has no image"
            )
        if len(content) > MAX_MEMBER_BYTES:
            raise too_large(len(content))
        return io.BytesIO(content)

    def read_many(self, paths: Sequence[Any], max_bytes: int) -> Sequence[bytes | None]:
        try:
            values = self._values([path.row for path in paths], 0)
        except OSError:
            return [None] * len(paths)  # `open` will say what is wrong.
        contents = map(_image_bytes, values)
        return [c if isinstance(c, bytes) and len(c) <= max_bytes else None for c in contents]

    def labels(self, rows: Sequence[int], column: int) -> list[Any]:
        values = self._values(rows, column + 1)
        if self._is_json[column]:
            return [None if value is None else load_json(value) for value in values]
        return list(map(_own_copy, values))

    def member_name(self, row: int, column: int | None) -> str:
        return f"column {self.image_name if column is None else self.label_names[column]!r}"

    def start_row_reads(self, rows: Sequence[int], retry: bool) -> Sequence[Reads]:
        groups = dict.fromkeys(self._group_ends.searchsorted(rows, "right").tolist())
        wanted = (group for group in groups if self._own_groups().find(group) is None)
        spans = [span for group in wanted for span in self._spans(group)]
        return self.storage.start_reads(spans, retry)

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
            raise misfit(file, f"has several images: {listing(found)}. Pass image= with one")
        else:
            raise misfit(file, f"has no column with the bytes of images, only {listing(kinds)}")
        others = [name for name in kinds if name != self.image_name]
        if label is None:  # pandas adds its index under such a name.
            others = [name for name in others if name not in structs and name[:2] != "__"]
        self.label_names = choose_labels(file, label, others)
        if masks := [name for name in self.label_names if name in structs]:
            problem = (
                f"has an image in {masks[0]!r}, which could not follow the transform as a label"
            )
            raise misfit(file, problem)
        self._is_json = [kinds[name] == "json" for name in self.label_names]
        if len(self.label_names) == 1:
            self.classes = facts["classes"].get(self.label_names[0])

    def _groups_of(self, file: StoredFile, shard: int, offsets: Offsets) -> dict[str, NDArray[Any]]:
        columns, rows = list(offsets.facts["columns"]), offsets.arrays["rows"].astype(np.int64)
        if missing := [n for n in (self.image_name, *self.label_names) if n not in columns]:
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
            raise misfit(
                file,
                f"has a row group of {sizes.max():,} bytes, over the limit of "
                f"{MAX_GROUP_BYTES >> 30} GiB. Write it again with row_group_size=100",
            )
        places = {"shards": np.full(len(rows), shard), "numbers": np.arange(len(rows))}
        return {**places, "rows": rows, "starts": starts, "lengths": lengths, "sizes": sizes}

    def _own_groups(self) -> _KeptGroups:
        if self._kept.pid != os.getpid():  # The parent's locks may have been held at the fork.
            self._kept = _KeptGroups()
        return self._kept

    def _values(self, rows: Sequence[int], column: int) -> list[Any]:
        numbers = self._group_ends.searchsorted(rows, "right")
        places = (rows - self._group_ends[numbers] + self._arrays["rows"][numbers]).tolist()
        values: list[Any] = [None] * len(rows)
        last, group = -1, Group()
        for number, at in sorted(zip(numbers.tolist(), range(len(rows)), strict=True)):
            if number != last:
                last, group = number, self._own_groups().find(number) or self._read(number)
            values[at] = group[column][places[at]]
        return values

    def _spans(self, group: int) -> list[Span]:
        """The footer comes first, and then the columns."""
        shard = self._arrays["shards"].item(group)
        file, length = self.files[shard], self._footers[shard][0]
        starts, lengths = (self._arrays[name][group].tolist() for name in ("starts", "lengths"))
        places = [(file.size - length, length), *zip(starts, lengths, strict=True)]
        return [(file, start, size) for start, size in places]

    def _read(self, group: int) -> Group:
        check_cancelled()
        spans, shard = self._spans(group), self._arrays["shards"].item(group)
        fetched = self.storage.read(spans) if self.storage.is_remote else None

        def read() -> Group:
            footer, *data = map(checked, fetched or self.storage.read(spans))
            chunks = [(span[1], each) for span, each in zip(spans[1:], data, strict=True)]
            place = self.files[shard].size, self._arrays["numbers"].item(group)
            names = [self.image_name, *self.label_names]
            return parquet.read_group(footer, self._footers[shard][1], chunks, *place, names)

        try:
            with timing("read"):
                return self._own_groups().add(group, self._arrays["sizes"].item(group), read)
        except OSError:
            if not any(isinstance(each, OSError) for each in fetched or ()):
                self.storage.forget(spans)
            raise


def _image_bytes(value: Any) -> Any:
    return value.get("bytes") if isinstance(value, dict) else value


def _own_copy(value: Any) -> Any:
    """A transform may change a label in place. A list of numbers collates best as an array."""
    if isinstance(value, list) and value and all(type(each) in (int, float) for each in value):
        return np.array(value)
    return copy.deepcopy(value) if isinstance(value, list | dict) else value
