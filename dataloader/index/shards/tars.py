"""The samples of WebDataset's tar shards."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.abilities import Reads
from dataloader.core.messages import Message, Option
from dataloader.core.stored import Keys
from dataloader.index.files import has_suffix
from dataloader.index.shards.names import name_at
from dataloader.index.shards.nesting import load_json
from dataloader.index.shards.table import (
    LabelChoice,
    ShardTable,
    choose_labels,
    listing,
    match_name,
    misfit,
)
from dataloader.storage import sidecar, tars
from dataloader.storage.members import MemberSource
from dataloader.storage.scanning import offsets_of
from dataloader.storage.sidecar import Offsets
from dataloader.storage.spans import Member, Span, Storage, StoredFile, checked
from dataloader.storage.tar_headers import BLOCK

_MOST_DOTTED = 16  # With more such extensions, the dots are a part of the names.
# These describe a whole dataset, even if they have the extension of its labels.
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|authors|metadata|dataset_infos?|classes"
    r"|stats|manifest)\.(txt|json)",
    re.IGNORECASE,
)
_FIRST_DOT = (
    "the first dot, where a sample's name ends. If the names have dots of their own, list the "
    "images in an index file, and make the tar file its root"
)


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


# Other labels stay bytes. Pickles are among them, since loading one could run any code.
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), lambda data: int(_text(data))),
    **dict.fromkeys(("txt", "text", "transcript", "caption"), _text),
    **dict.fromkeys(("json", "jsn"), load_json),
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
}


def _is_image(extension: str) -> bool:
    return has_suffix(f".{extension}") and not extension.endswith("npy")


class TarTable(MemberSource, ShardTable):
    """A column has each sample's block in its shard plus one, or zero, and its size and mark."""

    _stored_as: ClassVar[Keys] = {"_columns": "columns"}

    def __init__(
        self,
        storage: Storage,
        files: list[StoredFile],
        scans: Iterable[Offsets],
        image: str | None,
        label: LabelChoice,
    ) -> None:
        self.storage = storage
        self.files = files
        self.ends = []
        self.image_name = image or ""
        self.label_names = []
        parts: list[list[list[NDArray[Any]]]] = []  # Each shard has columns of three arrays.
        count = 0
        for file, offsets in zip(files, scans, strict=True):
            members = _Members(storage, file, offsets)
            images = members.images(image, must_have=not count)
            kept = images[0] > 0
            if not count and kept.any():
                self.label_names = members.labels(label, image, kept)
            if count and label is None and not self.label_names and members.candidates(image, kept):
                raise misfit(
                    file,
                    "has labels, unlike the first shard: pass ",
                    Option("label"),
                    ", or ",
                    Option("label", False),
                )
            strays = len(kept) - int(kept.sum())
            if strays:
                members.refuse_lost_images(kept, self._signs_of_a_sample(label))
            if kept.any():
                columns = [images, *(members.column([name]) for name in self.label_names)]
                parts.append([[a[kept] for a in each] for each in columns] if strays else columns)
            count += len(kept) - strays
            self.ends.append(count)
        self._columns = [
            [np.concatenate(arrays) for arrays in zip(*column, strict=True)]
            for column in zip(*parts, strict=True)
        ]

    def locate(self, paths: Sequence[Any]) -> Sequence[Member | None]:
        return self._members([path.row for path in paths], 0)

    def labels(self, rows: Sequence[int], column: int) -> list[Any]:
        name = self.label_names[column]
        members = self._members(rows, column + 1)
        present = [member for member in members if member is not None]
        if len(present) < len(members):
            raise FileNotFoundError(f"the sample has no {name} member")
        decode = _DECODERS.get(name.rpartition(".")[2], bytes)
        found = zip(present, self.storage.read([member.span for member in present]), strict=True)
        return [decode(bytes(member.unpack(checked(data)))) for member, data in found]

    def member_name(self, row: int, column: int | None) -> str:
        """The names are only in the sidecar, which another machine may lack."""
        file, _ = self.locate_row(row)
        wanted = self._columns[0 if column is None else column + 1][0].item(row)
        block = (wanted or self._columns[0][0].item(row)) - 1
        return name_at(file, block) or f"the member at byte {block * BLOCK:,}"

    def start_row_reads(self, rows: Sequence[int], retry: bool) -> Sequence[Reads]:
        return self.storage.start_reads(self._spans(rows), retry)

    def forget_row(self, row: int) -> None:
        self.storage.forget(self._spans([row]))

    def _signs_of_a_sample(self, label: LabelChoice) -> Collection[str]:
        """If no image has a label, the labels may all have lost theirs, as in another folder."""
        return _DECODERS.keys() if label is None and not self.label_names else self.label_names

    def _spans(self, rows: Sequence[int]) -> list[Span]:
        columns = (self._members(rows, column) for column in range(len(self._columns)))
        return [member.span for sample in zip(*columns, strict=True) for member in sample if member]

    def _members(self, rows: Sequence[int], column: int) -> list[Member | None]:
        arrays = (array.take(rows).tolist() for array in self._columns[column])
        return [
            tars.member(self.locate_row(row)[0], block - 1, size, mark) if block else None
            for row, block, size, mark in zip(rows, *arrays, strict=True)
        ]


class _Members:
    """One shard's scan, while the table is made."""

    def __init__(self, storage: Storage, file: StoredFile, offsets: Offsets) -> None:
        self._storage = storage
        self._file = file
        self._arrays = offsets.arrays
        self._count = offsets.facts["samples"]
        self._extensions: list[str] = offsets.facts["extensions"]

    def images(self, image: str | None, must_have: bool) -> list[NDArray[Any]]:
        known = self._extensions[1:]
        if image is None:
            names = list(filter(_is_image, known))
            if sum("." in name for name in names) > _MOST_DOTTED:
                raise misfit(self._file, f"has images named {listing(names)} after {_FIRST_DOT}")
        else:  # As in WebDataset, "jpg;png" takes either.
            given = image.lower().split(";")
            names = [name for name in known if name in given or f".{name}" in given]
        if not names and known and (must_have or image is None):
            if image is not None:
                match_name(self._file, "member", image, known)
            raise misfit(self._file, f"has no images. Its members end in {listing(known)}")
        column = self.column(names)
        if image is None and self._with(names).sum() > np.count_nonzero(column[0]):
            problem = Message(
                f"has several images in a sample: {listing(names)}. Pass ",
                Option("image"),
                " with one",
            )
            if any("." in name for name in names):
                problem = Message(problem, f". That is what follows {_FIRST_DOT}")
            raise misfit(self._file, problem)
        return column

    def candidates(self, image: str | None, kept: NDArray[np.bool_]) -> list[str]:
        """List the extensions that samples have besides their images."""
        kinds = self._arrays["extensions"]
        own = (image or "").lower().split(";")
        used = np.unique(kinds[kept[self._arrays["samples"]] & (kinds > 0)])
        names = (self._extensions[kind] for kind in used)
        return [name for name in names if not _is_image(name) and name not in own]

    def labels(self, label: LabelChoice, image: str | None, kept: NDArray[np.bool_]) -> list[str]:
        names = self.candidates(image, kept) if label is None else self._extensions[1:]
        chosen = choose_labels(self._file, label, names)
        masks = list(filter(_is_image, chosen))
        if masks:
            raise misfit(
                self._file,
                f"has an image in {masks[0]!r}, which could not follow the transform as a label. "
                "For masks, use ImageListDataset with the tar file as its root",
            )
        return chosen

    def column(self, names: list[str]) -> list[NDArray[Any]]:
        chosen = np.flatnonzero(self._with(names))
        samples, blocks, *others = (self._arrays[n][chosen] for n in ("samples", *tars.PLACE))
        column = []
        for values in (blocks.astype(np.int64) + 1, *others):
            column.append(np.zeros(self._count, np.min_scalar_type(values.max(initial=0))))
            column[-1][samples] = values
        return column

    def refuse_lost_images(self, kept: NDArray[np.bool_], labels: Collection[str]) -> None:
        """A label or another image shows that members were meant as a sample, unlike a README."""
        signs = [name for name in self._extensions[1:] if name in labels or _is_image(name)]
        for at in np.flatnonzero(self._with(signs) & ~kept[self._arrays["samples"]]).tolist():
            name = self._names[at]
            if _DOCUMENT.fullmatch(name.rpartition("/")[2]):
                continue
            extension = self._extensions[self._arrays["extensions"][at]]
            if _is_image(extension):
                cure = Message(f"Add {extension!r} to ", Option("image"), ", as in 'jpg;png'")
            else:
                cure = Message(
                    "Copy the shard again, or pass ",
                    Option("label", False),
                    " for the images alone",
                )
            raise misfit(
                self._file,
                f"has {name} without its image. ",
                cure,
                ". If that member belongs to no sample, take it out with tar --delete",
            )

    @cached_property
    def _names(self) -> list[str]:
        arrays = self._arrays
        if "names" not in arrays:
            (offsets,) = offsets_of(self._storage, [self._file])
            arrays = offsets.arrays
        return sidecar.unpacked(arrays["names"])

    def _with(self, names: list[str]) -> NDArray[np.bool_]:
        wanted = set(names)
        is_wanted = np.array([extension in wanted for extension in self._extensions])
        found: NDArray[np.bool_] = is_wanted[self._arrays["extensions"]]
        return found
