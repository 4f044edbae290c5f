"""Ranges of bytes in large files, on this machine or behind a URL."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple, Protocol

from dataloader.core.abilities import Reads
from dataloader.core.credentials import Secret
from dataloader.core.stored import stored_value
from dataloader.storage.secrets import secret_address
from dataloader.storage.urls import shown

MAX_MEMBER_BYTES = 256 << 20
WHOLE = -1  # As a span's size, this asks for a whole file of unknown size.


class StoredFile(NamedTuple):
    address: str  # This is an absolute path, or a URL with any secret that it has.
    size: int = WHOLE
    version: str = ""  # It changes whenever the file does.
    # With the length and the CRC-32 of its end, each read from a server is checked for a change.
    tail: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return shown(self.address)

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        address = self.address if self.address == self.name else secret_address(self.address)
        return stored_value("file", address, self.size, self.version, self.tail)


def file_from_stored(
    address: str | Secret[str], size: int, version: str, tail: tuple[int, ...]
) -> StoredFile:
    return StoredFile(address if isinstance(address, str) else address.value, size, version, tail)


Span = tuple[StoredFile, int, int]  # It has a start and a size.
Content = bytes | memoryview


class Member(NamedTuple):
    """A file that lies in a span, perhaps behind a header or compressed."""

    span: Span
    size: int  # This is 0 if it is unknown.
    unpack: Callable[[Content], Content]  # It raises an OSError if the span is not as expected.

    @classmethod
    def oversized(cls, file: StoredFile, size: int) -> "Member":
        def refuse(_: Content) -> Content:
            raise too_large(size)

        return cls((file, 0, 0), size, refuse)


class Storage(Protocol):
    """Threads and forked processes share one, and a spawned worker gets a pickled copy."""

    is_remote: bool

    def find(self, patterns: Sequence[str], globs: bool = True) -> list[StoredFile]:
        """Return the files of each pattern in turn. One that matches none is an error."""

    def open(self, file: StoredFile, sequential: bool = False) -> BinaryIO: ...

    def read(self, spans: Sequence[Span]) -> Sequence[Content | OSError]:
        """Read each span whole, or say why it cannot be. See `checked`."""

    def start_reads(self, spans: Sequence[Span], retry: bool = True) -> Sequence[Reads]:
        """Begin to fetch the first spans. `read` finds them for as long as the result is held.

        Without `retry`, a span that has failed and is still held keeps its error.
        """

    def forget(self, spans: Sequence[Span]) -> None:
        """Have these spans fetched again next time, as a cache may have kept a bad answer."""


def checked(found: Content | OSError) -> Content:
    if isinstance(found, OSError):
        raise type(found)(*found.args)  # Several samples and threads may share the original.
    return found


def too_large(size: int | None = None) -> OSError:
    has = "" if size is None else f"has {size:,} bytes, and so "
    return OSError(f"it {has}is over the limit of {MAX_MEMBER_BYTES >> 20} MiB")


def changed() -> OSError:
    return OSError("the file is damaged, or has changed since the dataset was made")
