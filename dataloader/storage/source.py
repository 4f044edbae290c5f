"""Where the bytes of images come from: a folder, an archive, a shard or a URL."""

from collections.abc import Sequence
from typing import BinaryIO, Protocol, runtime_checkable

File = bytes | memoryview | str | None


class Source(Protocol):
    """Files by their full paths. The index, the decoders and the cache use nothing else.

    Threads and forked processes share a source, and a spawned worker gets a pickled copy.
    """

    def open(self, path: str) -> BinaryIO:
        """Open one file, or raise the OSError that says what is wrong with it."""

    def read_many(self, paths: Sequence[str], max_bytes: int) -> Sequence[File]:
        """Read the first files, at least one and as many as take a moment.

        Each is its content, or a path in the file system from which the C code is to read it, or
        None if it is larger or is left to `open` for another reason. This never raises.
        """

    def fingerprints(self, paths: Sequence[str]) -> Sequence[bytes | None]:
        """Return bytes for each file that change whenever it does, or None if there are none."""

    def is_file(self, path: str) -> bool: ...

    def list_files(self, folder: str) -> list[str]:
        """Return the names of the files in a folder. A folder that cannot be read has none."""


@runtime_checkable
class SlowToList(Protocol):
    """A source in which it is quicker to ask for several files than to list their folder."""

    def are_files(self, paths: Sequence[str]) -> list[bool]: ...
