"""What the sources share whose files are members of larger ones, or lie behind URLs."""

import errno
import io
from collections.abc import Sequence
from typing import BinaryIO

from dataloader.core.abilities import Reads
from dataloader.core.steps import READ, timed_as
from dataloader.storage.spans import Content, Member, Storage, checked

_BYTES_PER_CALL = 16 << 20


class MemberSource:
    """A subclass says where each file lies."""

    storage: Storage

    def locate(self, paths: Sequence[str]) -> Sequence[Member | None]:
        """None stands for a file that does not exist."""
        raise NotImplementedError

    @timed_as(READ)
    def open(self, path: str) -> BinaryIO:
        (member,) = self.locate([path])
        if member is None:
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        return io.BytesIO(member.unpack(checked(self.storage.read([member.span])[0])))

    def read_many(self, paths: Sequence[str], max_bytes: int) -> Sequence[Content | None]:
        wanted: dict[int, Member] = {}
        files: list[Content | None] = []
        size = 0
        for member in self.locate(paths):
            if member is not None and member.size <= max_bytes:
                wanted[len(files)] = member
                size = size + member.size
            files.append(None)
            if size > _BYTES_PER_CALL:
                break
        found = self.storage.read([member.span for member in wanted.values()])
        for (at, member), data in zip(wanted.items(), found, strict=True):
            try:
                files[at] = member.unpack(checked(data))
            except OSError:
                continue  # `open` will say what is wrong.
        return files

    def forget(self, paths: Sequence[str]) -> None:
        self.storage.forget([member.span for member in self.locate(paths) if member])

    def start_reads(self, paths: Sequence[str]) -> Sequence[Reads]:
        return self.storage.start_reads([member.span for member in self.locate(paths) if member])
