"""Making `Image.open` give lazy images. This is done only in the library's worker processes."""

from collections.abc import Callable
from functools import cache, partial
from typing import IO

from PIL import Image, ImageFile

from dataloader.vision.lazy import files
from dataloader.vision.lazy.grafting import graft
from dataloader.vision.png import SIGNATURE

_COUNTER = "DATALOADER"


def plug_in() -> None:
    _register()
    files.is_plugged_in = True


def unplug() -> None:
    """The registry stays as it is, since a thread of the dataset's may be walking through it."""
    files.is_plugged_in = False


@cache
def _register() -> None:
    if files.pillow_differs() is None:
        graft()
    # Both plugins have been imported, so neither will register itself again.
    for format in filter(Image.OPEN.__contains__, ("JPEG", "PNG")):
        factory, accept = Image.OPEN[format]
        Image.register_open(format, partial(_open, factory), accept)
    # This one accepts nothing. It comes first, to count the files of every format for `stats()`.
    Image.register_open(_COUNTER, Image.open, _count)  # type: ignore[arg-type]
    Image.ID.insert(0, Image.ID.pop())


def _open(
    factory: Callable[..., ImageFile.ImageFile], file: IO[bytes], name: str | bytes
) -> ImageFile.ImageFile:
    image = factory(file, name)
    return files.as_lazy(image) if files.is_plugged_in else image


def _count(prefix: bytes) -> bool:
    if files.is_plugged_in:
        files.note_opened(prefix.startswith((b"\xff\xd8", SIGNATURE)))
    return False
