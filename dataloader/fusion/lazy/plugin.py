"""Making `Image.open` give lazy images, to the threads for which the switch is on."""

from collections.abc import Callable
from functools import cache, partial
from typing import IO

from PIL import Image, ImageFile

from dataloader.fusion.lazy import files
from dataloader.pixels.formats import FORMATS

_COUNTER = "DATALOADER"


@cache
def plug_in() -> None:
    """The registry then stays as it is, since another thread may be walking through it."""
    # The formats have imported their plugins, so none will register itself again.
    for format in FORMATS:
        if format.name in Image.OPEN:
            factory, accept = Image.OPEN[format.name]
            Image.register_open(format.name, partial(_open, factory), accept)
    # This one accepts nothing. It comes first, to count the files of every format for `stats()`.
    Image.register_open(_COUNTER, Image.open, _count)  # type: ignore[arg-type]
    Image.ID.insert(0, Image.ID.pop())


def _open(
    factory: Callable[..., ImageFile.ImageFile], file: IO[bytes], name: str | bytes
) -> ImageFile.ImageFile:
    image = factory(file, name)
    return files.as_lazy(image) if files.is_plugged_in() else image


def _count(prefix: bytes) -> bool:
    if files.is_plugged_in():
        files.note_opened(prefix.startswith(_signatures()))
    return False


@cache
def _signatures() -> tuple[bytes, ...]:
    return tuple(format.signature for format in FORMATS)
