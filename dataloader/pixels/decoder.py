"""The one entry from a file's bytes to an image whose pixels may not be decoded yet.

The tuned path opens a batch's files here, and a lazy image in the user's own dataset opens its one.
Both get None for a file that no format takes, and ask Pillow.
"""

import functools
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from dataloader.core.trials import LocalTrial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.formats import FORMATS
from dataloader.pixels.formats.format import Format
from dataloader.pixels.images import Pixels
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.readers import Opened, ReadOptions, open_in_c
from dataloader.storage.folder import read_local
from dataloader.storage.source import File, Source
from dataloader.storage.spans import Content


class Decoder:
    """It reads the formats that have passed their trials with one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.refusals: dict[Format, Unsupported] = {}
        usable = []
        for format in FORMATS:
            refusal = _try_format(format, kernel)
            if refusal is None:
                usable.append(format)
            else:
                self.refusals[format] = refusal
        self._vector = kernel.vector
        self._read_in_c = frozenset(each.name for each in usable if each.is_read_in_c)
        self._others = [each for each in usable if not each.is_read_in_c]
        self._suffixes = tuple(suffix for each in usable for suffix in each.suffixes)
        self._max_bytes = max((each.max_bytes for each in usable), default=0)

    def open(self, content: Content, options: ReadOptions) -> Pixels | None:
        (pixels,) = self.open_many([content], options).images
        return pixels

    def open_many(self, files: Sequence[File], options: ReadOptions) -> Opened:
        """Open these contents or paths, or with a budget the first of them."""
        opened = open_in_c(files, self._read_in_c, options, self._vector)
        return self._with_other_formats(opened, files, options) if self._others else opened

    def fetch(self, source: Source, paths: Sequence[str | None]) -> Sequence[File]:
        """Get what `open_many` needs of the first files. Those named as other formats are left."""
        # A shard's paths are of a type of their own, and do not show the format.
        wanted = [
            path
            for path in paths
            if path and (path.lower().endswith(self._suffixes) or type(path) is not str)
        ]
        found = source.read_many(wanted, self._max_bytes) if wanted else ()
        if len(wanted) == len(paths):
            return found
        files: dict[str | None, File] = dict(zip(wanted, found, strict=False))
        awaited = set(wanted)
        ready = takewhile(lambda path: path in files or path not in awaited, paths)
        return list(map(files.get, ready))

    def _with_other_formats(
        self, opened: Opened, files: Sequence[File], options: ReadOptions
    ) -> Opened:
        images: list[Pixels | None] = []
        size = opened.size
        for image, file in zip(opened.images, files, strict=False):
            if image is None and file is not None:
                if images and options.budget is not None and size > options.budget:
                    break
                image = self._read_other(file, options)
                size += 0 if image is None else len(image.data)
            images.append(image)
        return opened._replace(images=images, size=size)

    def _read_other(self, file: Content | str, options: ReadOptions) -> Pixels | None:
        content = read_local(file, self._max_bytes) if isinstance(file, str) else bytes(file)
        for format in self._others:
            if content.startswith(format.signature) and len(content) <= format.max_bytes:
                with suppress(Exception):  # Pillow judges the file, and its error names it.
                    return format.read(content, options)
        return None


@functools.cache
def decoder_for(kernel: Kernel) -> Decoder:
    return Decoder(kernel)


@LocalTrial
def _try_format(format: Format, kernel: Kernel) -> Unsupported | None:
    return format.trial(kernel)
