"""Image files as lazy images. Pillow's own plugins parse their headers."""

import functools
from typing import Any, ClassVar

import PIL
from PIL import Image, ImageFile

from dataloader.core.stand_ins import find_patched
from dataloader.core.steps import DECODE, timed_as
from dataloader.core.switch import switch
from dataloader.core.tally import image_counts
from dataloader.core.trials import LocalTrial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy.disguise import Disguised, disguise
from dataloader.fusion.lazy.image import RECORDED, LazyImage, become_lazy, settle
from dataloader.fusion.lazy.pending import Pending, note_gain
from dataloader.pixels.formats import FORMATS
from dataloader.pixels.formats.format import Format
from dataloader.pixels.images import LAZY_CLASS, lazy_class
from dataloader.pixels.opened import check_file, finish_loading

_REPLACED = (*RECORDED, "tobytes", "load", "load_read")


def open_image(path_or_file: Any) -> ImageFile.ImageFile:
    """Open an image as `PIL.Image.open` does, and decode only the pixels that are used.

    The image of a JPEG or PNG file records calls such as `convert`, `crop`, `resize` and `rotate`,
    and does them all at once when its pixels are needed. The pixels and the errors are Pillow's.

    Args:
        path_or_file: A path, or a file that was opened in binary mode.
    """
    image = Image.open(path_or_file)
    if not is_plugged_in():
        note_opened(any(image.format == format.name for format in FORMATS))
    return as_lazy(image)


def is_plugged_in() -> bool:
    """Whether `Image.open` itself gives this thread lazy images, and counts them."""
    return switch.fusers is not None


def note_opened(is_known: bool) -> None:
    counts = image_counts()
    counts.opened += 1
    if not is_known:
        names = sorted(format.name for format in FORMATS)
        counts.note(f"Pillow reads a file that is neither {' nor '.join(names)}")


def as_lazy(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    """Make an image lazy that has just been opened, if it has one of our formats."""
    if LAZY_CLASS in vars(image):  # A cache is watching it.
        return image
    for format in FORMATS:
        if type(image) is format.plugin:
            refusal = pillow_differs()
            if refusal is None:
                become_lazy(image, _lazy_class_of(format))
            else:
                image_counts().note(refusal.reason)
            break
    return image


@LocalTrial
def pillow_differs() -> Unsupported | None:
    if "_im" not in vars(Image.Image()):
        return Unsupported(f"images decode late from Pillow 11 on, and this is {PIL.__version__}")
    for format in FORMATS:
        name = find_patched(format.plugin, _REPLACED, "PIL.")
        if name is not None:
            return Unsupported(f"other code has replaced Pillow's {name}")
    return None


class _LazyFile(LazyImage):
    """At the call where Pillow would decode the file, this reads it and checks its structure.

    If our reader accepts the file, Pillow would have raised nothing. If not, Pillow decodes it.
    """

    _format: ClassVar[Format]

    @timed_as(DECODE)
    def _check_file(self: Any) -> None:
        if "_lazy" in vars(self):
            return
        file = check_file(self, lazy_class(self)._format)
        if isinstance(file, Unsupported):
            name = self.filename or f"a {self.format} file"
            image_counts().note(f"Pillow reads {name}: {file.reason}")
            settle(self)
            self.load()
            return
        image_counts().read += 1
        note_gain(self.size)
        if file.in_own_mode is None:
            start = file if file.format.decodes_late else file.pixels
            vars(self)["_lazy"] = Pending(start, self.size, self.mode, file.kernel), self.mode
        finish_loading(self, file)


@functools.cache
def _lazy_class_of(format: Format) -> type:
    kind = Disguised("LazyFile", (_LazyFile, format.plugin), {"_format": format})
    disguise(kind, format.plugin)
    return kind
