"""The dataset of images listed in a text file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

from PIL import Image, UnidentifiedImageError

from dataloader.core.errors import ImageError, add_note
from dataloader.core.fill import Allocate, Column, Filler
from dataloader.core.task import Cursor
from dataloader.vision import png
from dataloader.vision.columns import row_number
from dataloader.vision.decode import Pixels, decode, grey_or_rgb
from dataloader.vision.index import PathLike, label_at, parse_line, read_rows
from dataloader.vision.kernel import Kernel, Picture, choose_kernel
from dataloader.vision.preprocess import Preprocess

# Decoded pixels that wait for the kernel. Small images go many at a time, because each call
# hands the GIL over twice; large ones go at once, while they are still in the CPU cache.
_PIXELS_PER_CALL = 100_000
_IMAGES_PER_CALL = 64  # a call cannot be cancelled


class ImageList:
    """Samples of `(image, label)` from a file with a path and an integer label on each line.

    Args:
        index: The text file.
        root: The folder that paths are relative to. By default it is the index file's folder,
            or the working directory if the images are there instead.
        transform: Called on each PIL RGB image. A `Preprocess` runs on the tuned path.
        target_transform: Called on each label.
        encoding: The index file's, if it is not UTF-8 and has no byte order mark.
        exif: Whether to turn photos upright as their EXIF orientation says.
    """

    def __init__(
        self,
        index: PathLike,
        root: PathLike | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        encoding: str | None = None,
        exif: bool = True,
    ) -> None:
        for name, given in (("transform", transform), ("target_transform", target_transform)):
            if given is not None and not callable(given):
                raise TypeError(f"{name} must be callable, not {given!r}")
        # Now, and not on a worker thread: a fork during an import leaves the child a held lock.
        Image.init()
        self.transform = transform
        self.target_transform = target_transform
        self.exif = exif
        self._index = read_rows(index, root, encoding, self.parse_line)
        self.targets = self._index.targets

    @property
    def root(self) -> str:
        return self._index.root

    @property
    def paths(self) -> Sequence[str]:
        """The absolute path of each image."""
        return self._index.paths

    def parse_line(self, line: str) -> tuple[PathLike, Any] | None:
        """Turn a line that is not blank into `(path, label)`, or into None to skip it.

        An override may give numbers, equally long lists of numbers, or strings as labels.
        """
        return parse_line(line)

    def load_image(self, path: str) -> Any:
        """Read the image at an absolute path. An override returns what `transform` takes."""
        image = decode(path, self.exif)
        return image if image.mode == "RGB" else image.convert("RGB")

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = row_number(index, len(self._index))
        path, transform = self.paths[row], self.transform
        if type(transform) is Preprocess:
            array = self._read(row, path, lambda path: transform(self._source(path)))
            return array, self._label(row)
        image = self._read(row, path, self.load_image)
        if transform is not None:
            try:
                image = transform(image)
            except Exception as error:
                add_note(error, f"The image is {path} ({self._place(row)}).")
                raise
        return image, self._label(row)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images from {self._index.file}>"

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(ImageList, method)

    def _source(self, path: str) -> Any:
        """The image for `Preprocess`, which can take grey as it is."""
        return self.load_image(path) if self._overrides("load_image") else decode(path, self.exif)

    def _read(self, row: int, path: str, load: Callable[[str], Any]) -> Any:
        try:
            return load(path)
        except Exception as error:
            raise ImageError(
                f"{self._place(row)}: cannot load {path}: {self._explain(error, path)}",
                index_file=self._index.file,
                line=self._index.lines[row],
                path=path,
            ) from error

    def _explain(self, error: Exception, path: str) -> str:
        if isinstance(error, FileNotFoundError) and error.filename == path:
            return f"no such file. Paths start from {self.root}; pass root= to change that"
        if isinstance(error, UnidentifiedImageError) and os.path.isfile(path):
            return "Pillow cannot identify it" if os.path.getsize(path) else "the file is empty"
        return f"{type(error).__name__}: {error}"

    def _place(self, row: int) -> str:
        return f"{self._index.file}, line {self._index.lines[row]}"

    def _label(self, row: int) -> Any:
        label = label_at(self.targets, row)
        return label if self.target_transform is None else self.target_transform(label)

    def _makes_own_samples(self) -> bool:
        return self._overrides("__getitem__") or bool(getattr(self, "__getitems__", None))

    def _is_library_code(self) -> bool:
        if self._makes_own_samples() or self._overrides("load_image"):
            return False
        plain = self.transform is None or type(self.transform) is Preprocess
        return plain and self.target_transform is None

    def _batch_filler(self) -> Filler | str:
        if self._makes_own_samples():
            return f"{type(self).__name__} overrides how a sample is made"
        if type(self.transform) is not Preprocess:
            return "the transform is not a Preprocess"
        kernel = choose_kernel()
        return kernel if isinstance(kernel, str) else _ImageFiller(self, self.transform, kernel)


@dataclass(frozen=True)
class _ImageFiller:
    """The tuned path: decode, then let the kernel write straight into the batch."""

    images: ImageList
    transform: Preprocess
    kernel: Kernel

    @property
    def description(self) -> str:
        slower = "" if png.AVAILABLE else "; built without zlib, so Pillow reads PNG files"
        return self.kernel.name + slower

    def fill(self, keys: Sequence[Any], cursor: Cursor, allocate: Allocate) -> Sequence[Column]:
        images, output, count = self.images, self.transform._output, len(self.images._index)
        rows = [row_number(key, count) for key in keys]
        paths = [images.paths[row] for row in rows]
        out = allocate((len(rows), *output.shape), output.dtype)
        # An override may refill one image object, so its pixels cannot wait for the kernel.
        own_code = images._overrides("load_image")
        limit = 0 if own_code else _PIXELS_PER_CALL
        decoded = repeat(None) if own_code else png.read_ahead(paths, limit)
        waiting: list[Picture] = []
        labels, pixels = [], 0
        for at, _ in enumerate(cursor.walk(keys)):
            picture = images._read(rows[at], paths[at], partial(self._picture, next(decoded)))
            waiting.append(picture)
            labels.append(images._label(rows[at]))
            width, height = picture[1]
            pixels += width * height
            if pixels >= limit or len(waiting) == _IMAGES_PER_CALL or at + 1 == len(rows):
                self.kernel.render(output, waiting, out, at + 1 - len(waiting))
                waiting, pixels = [], 0
        return out, labels

    def _picture(self, decoded: Pixels | None, path: str) -> Picture:
        source = decoded or grey_or_rgb(self.images._source(path))
        return self.kernel.picture(*self.transform._plan(source))
