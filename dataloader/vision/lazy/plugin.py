"""Making `Image.open` give lazy images. This is done only in the library's worker processes."""

from collections.abc import Callable
from functools import partial
from typing import IO, Any

from PIL import Image, ImageFile

from dataloader.vision.lazy import files
from dataloader.vision.png import SIGNATURE

_COUNTER = "DATALOADER"
_originals: dict[str, Any] = {}


def plug_in() -> None:
    if files.is_plugged_in:
        return
    files.is_plugged_in = True
    # Both plugins have been imported, so neither will register itself again.
    for format in filter(Image.OPEN.__contains__, ("JPEG", "PNG")):
        factory, accept = _originals[format] = Image.OPEN[format]
        Image.register_open(format, partial(_open, factory), accept)
    # This one accepts nothing. It comes first, to count the files of every format for `stats()`.
    Image.ID.insert(0, _COUNTER)
    Image.register_open(_COUNTER, Image.open, _count)  # type: ignore[arg-type]


def unplug() -> None:
    """A worker that was forked from another worker has inherited the plugin."""
    if files.is_plugged_in:
        files.is_plugged_in = False
        Image.ID.remove(_COUNTER)
        del Image.OPEN[_COUNTER]
        for format, original in _originals.items():
            Image.register_open(format, *original)


def _open(
    factory: Callable[..., ImageFile.ImageFile], file: IO[bytes], name: str | bytes
) -> ImageFile.ImageFile:
    return files.as_lazy(factory(file, name))


def _count(prefix: bytes) -> bool:
    files.note_opened(prefix.startswith((b"\xff\xd8", SIGNATURE)))
    return False
