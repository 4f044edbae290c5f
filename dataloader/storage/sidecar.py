"""The file in which one scan is kept. docs/reference/formats.md describes the format."""

import hashlib
import json
import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataloader.storage.spans import StoredFile

VERSION = 1
_MAGIC = b"dataloader offsets\n"


class Offsets(NamedTuple):
    """What a scan has found in one file."""

    kind: str  # It is "tar", "zip" or "parquet".
    facts: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


def cache_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("DATALOADER_CACHE_DIR") or os.path.join(home, "dataloader")


def make_folder() -> None:
    """A folder that the user has chosen may have other uses, so its mode stays if it exists."""
    folder = cache_folder()
    os.makedirs(folder, 0o700, exist_ok=True)
    if not os.environ.get("DATALOADER_CACHE_DIR"):
        _make_private(folder)


def open_private(path: str, flags: int) -> int:
    """A sidecar lists the members of a file that other users may have no right to read."""
    return os.open(path, flags, 0o600)


def _make_private(path: str) -> None:
    with suppress(OSError):  # It may be another user's, or on a disk that is read-only.
        mode = os.stat(path).st_mode
        if mode & 0o077:
            os.chmod(path, mode & 0o700)


def sidecar_path(file: StoredFile) -> str:
    """A changed file gets another name, and so does another format, which may share the folder."""
    text = f"{file.name}\0{file.size}\0{file.version}".encode("utf-8", "surrogatepass")
    name = f"{hashlib.blake2b(text, digest_size=16).hexdigest()}.{VERSION}.offsets"
    return os.path.join(cache_folder(), name)


def narrowed(numbers: Any) -> NDArray[Any]:
    """Hold numbers that are not negative in as few bytes as they allow."""
    wide = np.asarray(numbers, np.int64)
    return wide.astype(np.min_scalar_type(wide.max(initial=0)))


def packed(names: list[str]) -> NDArray[np.uint8]:
    text = "".join(f"{name}\0" for name in names).encode("utf-8", "surrogateescape")
    return np.frombuffer(zlib.compress(text), np.uint8)


def unpacked(names: NDArray[Any]) -> list[str]:
    return zlib.decompress(names.data).decode("utf-8", "surrogateescape").split("\0")[:-1]


def write(path: str, offsets: Offsets) -> None:
    arrays = offsets.arrays
    layout = [[name, a.dtype.str, a.nbytes, zlib.crc32(a.data)] for name, a in arrays.items()]
    head = {"version": VERSION, "kind": offsets.kind, "facts": offsets.facts, "arrays": layout}
    line = json.dumps(head).encode()
    temporary = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(temporary, "wb", opener=open_private) as file:
            file.write(b"%s%08x %s\n" % (_MAGIC, zlib.crc32(line), line))
            file.writelines(array.data for array in arrays.values())
        os.replace(temporary, path)
    finally:
        if os.path.exists(temporary):
            os.remove(temporary)


def read(path: str, but: Collection[str] = ()) -> Offsets | None:
    """Leave out the arrays named in `but`. A file that is missing or damaged gives None."""
    _make_private(path)  # Earlier releases left it open to all.
    try:
        with open(path, "rb") as file:
            magic = file.readline()
            checksum = file.read(9)
            line = file.readline()[:-1]
            if magic != _MAGIC or checksum != b"%08x " % zlib.crc32(line):
                return None
            head = json.loads(line)
            arrays = {}
            for name, dtype, size, expected in head["arrays"]:
                if name in but:
                    file.seek(size, os.SEEK_CUR)
                elif zlib.crc32(data := file.read(size)) == expected:
                    arrays[name] = np.frombuffer(data, dtype)
                else:
                    return None
    except OSError:
        return None
    return Offsets(head["kind"], head["facts"], arrays) if head["version"] == VERSION else None
