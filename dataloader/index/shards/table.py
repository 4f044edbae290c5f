"""What the dataset asks of either kind of shard, and how its columns are chosen."""

import zlib
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, ClassVar, Literal

from dataloader.core.abilities import Reads, RowGroups
from dataloader.core.errors import IndexFileError
from dataloader.core.messages import Message, Option, Part
from dataloader.core.stored import Keys, Stored
from dataloader.core.wrappers import locate
from dataloader.storage.source import Source
from dataloader.storage.spans import Storage, StoredFile
from dataloader.storage.urls import with_slashes

LabelChoice = str | Sequence[str] | Literal[False] | None


class SamplePath(str):
    """Names a sample's image for the decoders and the cache, and knows its row."""

    __slots__ = ("row",)
    row: int


class ShardTable(Source, Stored):
    """The samples of all shards, one after another. As a source, it takes its own paths."""

    _stored_as: ClassVar[Keys] = {
        "storage": "storage",
        "files": "files",
        "ends": "ends",
        "image_name": "image name",
        "label_names": "label names",
        "classes": "classes",
        "digest": "digest",
    }

    storage: Storage
    files: list[StoredFile]
    ends: list[int]  # This many samples lie in each shard and those before it.
    image_name: str
    label_names: list[str]
    classes: list[str] | None = None

    def __len__(self) -> int:
        return self.ends[-1]

    @property
    def title(self) -> str:
        first, *others = self.files
        return f"{first.name} and {len(others):,} more" if others else first.name

    @cached_property
    def digest(self) -> int:
        """This does not depend on where the shards lie. Checkpoints rely on its value."""
        names = [with_slashes(file.name).split("/") for file in self.files]
        levels = zip(*(name[:-1] for name in names), strict=False)
        shared = sum(1 for _ in takewhile(lambda folders: len(set(folders)) == 1, levels))
        marks = [(name[shared:], file.size) for name, file in zip(names, self.files, strict=True)]
        return zlib.crc32(repr(marks).encode("utf-8", "surrogatepass"))

    def locate_row(self, row: int) -> tuple[StoredFile, int]:
        shard, number = locate(self.ends, row)
        return self.files[shard], number

    def paths(self, rows: Sequence[int]) -> list[str]:
        paths: list[str] = []
        for row in rows:
            file, number = self.locate_row(row)
            path = SamplePath(f"{file.name}, sample {number}")
            paths.append(path)
            path.row = row
        return paths

    def fingerprints(self, paths: Sequence[Any]) -> Sequence[bytes | None]:
        files = (self.locate_row(path.row)[0] for path in paths)
        return [f"{file.size} {file.version} {self.image_name}".encode() for file in files]

    def is_file(self, path: str) -> bool:
        return True

    def list_files(self, folder: str) -> list[str]:
        return []

    def labels(self, rows: Sequence[int], column: int) -> list[Any]:
        """Return each row's value of one of `label_names`, or raise the first error."""
        raise NotImplementedError

    def member_name(self, row: int, column: int | None) -> str:
        """Name a row's label, or else its image, for an error. This may be slow."""
        raise NotImplementedError

    def start_row_reads(self, rows: Sequence[int], retry: bool) -> Sequence[Reads]:
        raise NotImplementedError

    def forget_row(self, row: int) -> None:
        """The row has failed, so a cache should not keep what was downloaded for it."""

    def row_groups(self) -> RowGroups | None:
        return None


def misfit(file: StoredFile, *problem: Part) -> IndexFileError:
    return IndexFileError(Message(f"{file.name} ", *problem), index_file=file.name)


def listing(names: Collection[str]) -> str:
    shown = ", ".join(map(repr, sorted(names)[:12]))
    return f"{shown} and {len(names) - 12:,} more" if len(names) > 12 else shown or "none"


def choose_labels(file: StoredFile, label: LabelChoice, candidates: Collection[str]) -> list[str]:
    if label is None and len(candidates) > 1:
        raise misfit(
            file,
            f"has several labels: {listing(candidates)}. Pass ",
            Option("label"),
            " with one of them or a list, or ",
            Option("label", False),
            " for none",
        )
    if label is None:
        return list(candidates)
    if label is False:
        return []
    names = [label] if isinstance(label, str) else label
    return [match_name(file, "label", name, candidates) for name in names]


def match_name(file: StoredFile, what: str, name: str, known: Collection[str]) -> str:
    """Letter case and a leading dot do not matter, unless they tell two names apart."""
    like = [each for each in known if each.lower() == name.lower().removeprefix(".")]
    if name not in known and len(like) != 1:
        raise misfit(file, f"has no {what} {name!r}. It has {listing(known)}")
    return name if name in known else like[0]
