"""Ranges of files in this machine's file system."""

import glob
import os
from collections.abc import Sequence
from typing import BinaryIO

from dataloader.core.abilities import Reads
from dataloader.core.cancellation import check_cancelled
from dataloader.core.errors import escaped
from dataloader.core.extension import native
from dataloader.core.stored import Stored
from dataloader.storage.descriptors import status_of
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.spans import Content, Span, StoredFile, changed
from dataloader.storage.urls import is_glob, readings_of


class LocalStorage(Stored):
    """No file stays open, so there can be any number of them."""

    is_remote = False

    def find(self, patterns: Sequence[str], globs: bool = True) -> list[StoredFile]:
        paths = []
        for pattern in patterns:
            if not (globs and is_glob(pattern)) or os.path.exists(pattern):
                paths.append(pattern)
            elif found := _matches(pattern):
                paths += found
            else:
                raise FileNotFoundError(escaped(f"no file matches {pattern}"))
        return list(map(_describe, paths))

    def open(self, file: StoredFile, sequential: bool = False) -> BinaryIO:
        return LOCAL_FILES.open(file.address)

    def read(self, spans: Sequence[Span]) -> Sequence[Content | OSError]:
        if native is None:
            return list(map(self._read_one, spans))
        # Python would hand the GIL over for each read, and wait for it again.
        ranges = tuple([(file.address, start, size) for file, start, size in spans])
        found: list[bytes | None] = []
        while len(found) < len(ranges):
            check_cancelled()
            found += native.read_ranges(ranges[len(found) :])
        pairs = zip(found, spans, strict=True)
        return [self._read_one(span) if content is None else content for content, span in pairs]

    def start_reads(self, spans: Sequence[Span], retry: bool = True) -> Sequence[Reads]:
        return ()

    def forget(self, spans: Sequence[Span]) -> None:
        pass  # Nothing is kept.

    def _read_one(self, span: Span) -> bytes | OSError:
        file, start, size = span
        try:
            with self.open(file) as opened:
                opened.seek(start)
                content = opened.read(size)
                return content if len(content) == size else changed()
        except OSError as error:
            return error.with_traceback(None)


def _matches(pattern: str) -> list[str]:
    for reading in readings_of(pattern):
        found = sorted(filter(os.path.isfile, glob.glob(reading, recursive=True)))
        if found:
            return found
    return []


def _describe(path: str) -> StoredFile:
    about = status_of(path)
    if not about.is_regular:
        raise OSError(escaped(f"{path} is not a regular file"))
    return StoredFile(path, about.size, f"{about.modified} {about.changed}")
