"""The members of a zip or tar file, as if it were a folder. Nothing is ever extracted."""

import posixpath
import unicodedata
import zlib
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from dataloader.core.rows import Strings
from dataloader.core.stored import Keys, Stored
from dataloader.storage import tars, zips
from dataloader.storage.members import MemberSource
from dataloader.storage.scanning import offsets_of
from dataloader.storage.sidecar import unpacked
from dataloader.storage.spans import Member, Storage, StoredFile
from dataloader.storage.urls import with_slashes


def _key(name: str) -> str:
    """macOS spells accents in another way than index files do."""
    name = posixpath.normpath(name) if "./" in name or "//" in name else name
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def _hash(key: str) -> int:
    """The folder's hash comes first, so that a folder's members lie side by side."""
    folder, _, base = key.encode("utf-8", "surrogatepass").rpartition(b"/")
    return zlib.crc32(folder) << 32 | zlib.crc32(base)


def _hashes(keys: Sequence[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(_hash, keys), np.uint64, len(keys))


class ArchiveSource(MemberSource, Stored):
    """The members are in arrays, in the order of their names' hashes."""

    _stored_as: ClassVar[Keys] = {
        "storage": "storage",
        "file": "file",
        "top_folder": "top folder",
        "_is_zip": "is zip",
        "_start": "start",
        "_hashes": "hashes",
        "_names": "names",
        "_arrays": "arrays",
    }

    def __init__(self, storage: Storage, file: StoredFile) -> None:
        (offsets,) = offsets_of(storage, [file])
        if offsets.kind == "parquet":
            raise ValueError(f"{file.name} is a Parquet file, which ShardDataset reads")
        self.storage = storage
        self.file = file
        self._is_zip = offsets.kind == "zip"
        self._start = f"{file.name}/"
        names = list(map(_key, unpacked(offsets.arrays.pop("names"))))
        hashes = _hashes(names)
        # Of members with one name the last is found, as extracting would leave that one.
        order = len(names) - 1 - hashes[::-1].argsort(kind="stable")
        self._hashes = hashes[order]
        self._names = Strings()
        for member in order.tolist():
            self._names.append(names[member])
        self._arrays = {name: array[order] for name, array in offsets.arrays.items()}
        tops = {name.rpartition("/")[0].partition("/")[0] for name in names} - {"", "__MACOSX"}
        self.top_folder = tops.pop() if len(tops) == 1 else None

    def locate(self, paths: Sequence[str]) -> Sequence[Member | None]:
        return [None if at is None else self._member(at) for at in self._find(paths)]

    def fingerprints(self, paths: Sequence[str]) -> Sequence[bytes | None]:
        return [f"{self.file.size} {self.file.version}".encode()] * len(paths)

    def is_file(self, path: str) -> bool:
        return self._find([path])[0] is not None

    def list_files(self, folder: str) -> list[str]:
        inside = self._key_of(f"{folder}/_").rpartition("/")[0]
        lowest = _hash(f"{inside}/")
        first = self._hashes.searchsorted(np.uint64(lowest))
        end = self._hashes.searchsorted(np.uint64(lowest | 0xFFFFFFFF), "right")
        names = (name.rpartition("/") for name in self._names.take(range(first, end)))
        return [base for its_folder, _, base in names if its_folder == inside]

    def _key_of(self, path: str) -> str:
        return _key(with_slashes(path).removeprefix(with_slashes(self._start)))

    def _find(self, paths: Sequence[str]) -> list[int | None]:
        keys = list(map(self._key_of, paths))
        hashes = _hashes(keys)
        found = list[int | None]()
        firsts = self._hashes.searchsorted(hashes).tolist()
        ends = self._hashes.searchsorted(hashes, "right").tolist()
        for key, first, end in zip(keys, firsts, ends, strict=True):
            names = self._names.take(range(first, end))
            found.append(first + names.index(key) if key in names else None)
        return found

    def _member(self, at: int) -> Member:
        if not self._is_zip:
            return tars.member(self.file, *(self._arrays[n].item(at) for n in tars.PLACE))
        return zips.member(self.file, *(array.item(at) for array in self._arrays.values()))
