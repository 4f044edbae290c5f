"""What tells the content of one encoded image from all others, wherever its bytes come from.

A file goes by its path and its stamp, so it need not be read. Any other source goes by a hash.
"""

import hashlib
import io
import os
import sys
from functools import cached_property
from typing import IO, Any

from dataloader.storage.descriptors import peek, status_of
from dataloader.storage.folder import LOCAL_FILES, settled_stamp
from dataloader.storage.streams import read_whole

_MOST_BYTES = 1 << 28  # A longer stream is more than one image, and may never end.


class UncachedFile(io.BytesIO):
    """The library decodes a file from this where the cache must not answer."""


class Origin:
    is_file = False

    @cached_property
    def identity(self) -> bytes:
        return b"bytes\0" + hashlib.sha256(self.content()).digest()

    @property
    def length(self) -> int:
        return len(self.content())

    def content(self) -> Any:
        """Return the bytes that have this identity, or raise."""
        raise NotImplementedError

    def start(self, count: int) -> bytes:
        return bytes(self.content()[:count])

    def is_unchanged(self) -> bool:
        """Whether what a decoder has read since this object was made had this identity."""
        return True


class Bytes(Origin):
    def __init__(self, content: bytes | memoryview) -> None:
        self._content = content

    def content(self) -> bytes | memoryview:
        return self._content


class NamedFile(Origin):
    is_file = True

    def __init__(self, path: bytes, stamp: bytes, length: int) -> None:
        self._path = path
        self._stamp = stamp
        self._length = length
        self.identity = b"file\0" + path + b"\0" + stamp

    @property
    def length(self) -> int:
        return self._length

    def content(self) -> bytes:
        with LOCAL_FILES.open(os.fsdecode(self._path)) as file:
            return self._checked(file.read(), file.fileno())

    def start(self, count: int) -> bytes:
        try:
            with LOCAL_FILES.open(os.fsdecode(self._path)) as file:
                return file.read(count)
        except OSError:
            return b""

    def is_unchanged(self) -> bool:
        try:
            return settled_stamp(status_of(self._path)) == self._stamp
        except OSError:
            return False

    def _checked(self, content: bytes, descriptor: int) -> bytes:
        if settled_stamp(status_of(descriptor)) != self._stamp or len(content) != self._length:
            raise OSError(f"{os.fsdecode(self._path)} changed while it was being read")
        return content


class OpenFile(NamedFile):
    """Once the file has been closed, it is read by its name."""

    def __init__(self, file: IO[bytes], stamp: bytes, length: int) -> None:
        super().__init__(_absolute(file.name), stamp, length)
        self._file = file

    def content(self) -> bytes:
        if self._file.closed:
            return super().content()
        descriptor = self._file.fileno()
        return self._checked(peek(descriptor, self._length), descriptor)

    def is_unchanged(self) -> bool:
        if self._file.closed:
            return super().is_unchanged()
        return settled_stamp(status_of(self._file.fileno())) == self._stamp


class MemoryFile(Bytes):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file.getvalue())  # The two share their memory until the file changes.
        self._file = file

    def is_unchanged(self) -> bool:
        return self._file.closed or self._file.getvalue() == self._content


class Stream(Origin):
    """A file object of any other kind. It is read only when its content is first asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._content: bytes | None = None

    def content(self) -> bytes:
        if self._content is None:
            place = self._file.tell()
            try:
                self._content = read_whole(self._file, _MOST_BYTES)
            finally:
                self._file.seek(place)
        return self._content


def origin_of_path(path: str | os.PathLike[str]) -> NamedFile | None:
    try:
        about = status_of(path)
        stamp = settled_stamp(about)
        return None if stamp is None else NamedFile(_absolute(path), stamp, about.size)
    except (OSError, ValueError, TypeError):  # The decoder will say what is wrong.
        return None


def origin_of_file(file: Any) -> Origin | None:
    """Call this before the decoder reads the file."""
    try:
        if type(file) is io.BytesIO:
            return MemoryFile(file)
        raw = file.raw if type(file) is io.BufferedReader else file
        if type(raw) is not io.FileIO or isinstance(raw.name, int):
            return Stream(file)
        about = status_of(raw.fileno())
        stamp = settled_stamp(about)
        if stamp is None:
            return None
        # Going to the end empties the buffer, which may hold bytes from before the last change.
        place = file.tell()
        file.seek(0, os.SEEK_END)
        file.seek(place)
        return OpenFile(file, stamp, about.size)
    except (OSError, ValueError):
        return None


def _absolute(path: Any) -> bytes:
    name = os.fsencode(path)
    if sys.platform == "win32":  # Each drive has a current folder of its own.
        return os.path.abspath(name)
    return name if name.startswith(b"/") else os.path.join(os.getcwdb(), name)
