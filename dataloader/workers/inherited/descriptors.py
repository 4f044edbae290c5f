"""The descriptors that this process has open. Linux only."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_FOLDER = "/proc/self/fd"


class Descriptor(NamedTuple):
    number: int
    about: os.stat_result

    @property
    def identity(self) -> tuple[int, int]:
        return self.about.st_dev, self.about.st_ino

    @property
    def link(self) -> str:
        """Opening this gives the same file anew, even if it has no name."""
        return f"{_FOLDER}/{self.number}"

    def is_unchanged(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.number), self.about)
        return False

    def locks(self) -> str:
        with suppress(OSError), open(f"/proc/self/fdinfo/{self.number}") as lines:
            return "".join(line for line in lines if line.startswith("lock:"))
        return ""


def open_descriptors() -> Iterator[Descriptor]:
    with suppress(OSError):  # /proc is not mounted.
        for number in map(int, os.listdir(_FOLDER)):
            with suppress(OSError):  # Another thread has closed it.
                yield Descriptor(number, os.fstat(number))
