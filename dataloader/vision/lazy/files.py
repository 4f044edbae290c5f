"""JPEG and PNG files as lazy images. Pillow's own plugins parse their headers."""

import functools
from typing import IO, Any

import PIL
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from dataloader.core.dataset import Unsupported
from dataloader.core.steps import DECODE, timed_as
from dataloader.sampling.context import image_counts
from dataloader.vision.decode import Pixels, lazy_class
from dataloader.vision.disguise import disguise
from dataloader.vision.kernel import MAX_FILE_BYTES, Readers
from dataloader.vision.lazy.image import RECORDED, LazyImage, become_lazy, settle
from dataloader.vision.lazy.pending import Jpeg, Pending, note_gain
from dataloader.vision.stand_ins import find_patched
from dataloader.vision.trials import choose_readers, find_kernel

_MOST_PNG_PIXELS = 64 * 64  # Pillow's zlib is the faster one, which larger files make up for.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_REPLACED = (*RECORDED, "tobytes", "load", "load_read")


def open_image(path_or_file: Any) -> ImageFile.ImageFile:
    """Open an image as `PIL.Image.open` does, and decode only the pixels that are used.

    The image of a JPEG or PNG file records calls such as `convert`, `crop`, `resize` and `rotate`,
    and does them all at once when its pixels are needed. The pixels and the errors are Pillow's.

    Args:
        path_or_file: A path, or a file that was opened in binary mode.
    """
    image = Image.open(path_or_file)
    if not is_plugged_in:
        note_opened(image.format in ("JPEG", "PNG"))
    return as_lazy(image)


is_plugged_in = False  # If so, `Image.open` itself counts the files in this process.


def note_opened(is_known: bool) -> None:
    counts = image_counts()
    counts.opened += 1
    if not is_known:
        counts.note("Pillow reads a file that is neither JPEG nor PNG")


def as_lazy(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    """Make an image lazy that has just been opened, if its class has a lazy counterpart."""
    if (kind := _LAZY_CLASSES.get(type(image))) is not None:
        if (reason := pillow_differs()) is None:
            become_lazy(image, kind)
        else:
            image_counts().note(reason)
    return image


@functools.cache
def pillow_differs() -> str | None:
    if "_im" not in vars(Image.Image()):
        return f"images decode late from Pillow 11 on, and this is {PIL.__version__}"
    for kind in _LAZY_CLASSES:
        if name := find_patched(kind, _REPLACED, "PIL."):
            return f"other code has replaced Pillow's {name}"
    return None


class _LazyFile(LazyImage):
    """At the call where Pillow would decode the file, this reads it and checks its structure.

    If a C reader accepts the file, Pillow would have raised nothing. If not, Pillow decodes it.
    """

    def load(self) -> Any:
        _LazyFile._check_file(self)
        settle(self)
        return self.load()

    @timed_as(DECODE)
    def _check_file(self: Any) -> None:
        if "_lazy" in vars(self):
            return
        try:
            found = lazy_class(self)._read(self)
        except Exception as error:  # Pillow will meet the same trouble, and report it.
            found = Unsupported(f"reading it raised {type(error).__name__}")
        if isinstance(found, Unsupported):
            name = self.filename or f"a {self.format} file"
            image_counts().note(f"Pillow reads {name}: {found.reason}")
            settle(self)
            self.load()
            return
        image_counts().read += 1
        note_gain(self.size)
        # This is how Pillow leaves an image that it has loaded.
        vars(self).update(_lazy=(found, self.mode), tile=[], map=None)
        self.readonly = 0
        if self._exclusive_fp:
            self.fp.close()
        self.fp = None


def _decode(image: Image.Image, readers: Readers, data: bytes, shrink: int = 1) -> Pixels | None:
    pixels = readers.open(data, shrink=shrink)
    return pixels if pixels and (pixels.size, pixels.mode) == (image.size, image.mode) else None


class LazyJpegImageFile(_LazyFile, JpegImageFile):  # type: ignore[misc]
    def _read(self) -> Pending | Unsupported:
        if isinstance(kernel := find_kernel(), Unsupported):
            return kernel
        if missing := (readers := choose_readers(kernel)).no_jpeg:
            return missing
        shrink, *others = self.decoderconfig or (1,)
        if any(others) or self.tile != [("jpeg", (0, 0, *self.size), 0, (self.mode, ""))]:
            return Unsupported("draft() has changed how it is decoded")
        if "progressive" in self.info:
            return Unsupported("it is progressive")
        data = _content(self.fp, MAX_FILE_BYTES["JPEG"])
        if (pixels := _decode(self, readers, data, shrink)) is None:
            return Unsupported("it is damaged or unusual")
        return Pending(Jpeg(pixels, data, shrink), self.size, self.mode, kernel)


class LazyPngImageFile(_LazyFile, PngImageFile):  # type: ignore[misc]
    def _read(self) -> Pending | Unsupported:
        if self.mode not in ("L", "RGB") or self.width * self.height > _MOST_PNG_PIXELS:
            return Unsupported(f"it is a PNG of over {_MOST_PNG_PIXELS:,} pixels, or not L or RGB")
        if isinstance(kernel := find_kernel(), Unsupported):
            return kernel
        if missing := (readers := choose_readers(kernel)).no_png:
            return missing
        ((_, box, start, stored),) = self.tile
        data = _content(self.fp, MAX_FILE_BYTES["PNG"])
        # Pillow adds to `info` what it finds behind the pixels, so nothing may be there.
        rest = data[start + int.from_bytes(data[start - 8 : start - 4], "big") + 4 :]
        is_usual = rest == _PNG_END and (box, stored) == ((0, 0, *self.size), self.mode)
        if not is_usual or self.png is None or (pixels := _decode(self, readers, data)) is None:
            return Unsupported("it is damaged or unusual")
        self._text = self.png.im_text
        self.png.close()
        self.png = None
        return Pending(pixels, self.size, self.mode, kernel)


_LAZY_CLASSES: dict[type, type] = {JpegImageFile: LazyJpegImageFile, PngImageFile: LazyPngImageFile}
for _original, _lazy in _LAZY_CLASSES.items():
    disguise(_lazy, _original)


def _content(file: IO[bytes] | None, most: int) -> bytes:
    """Read in blocks as Pillow does, since a file may be any object. Too long a one is empty."""
    assert file is not None
    file.seek(0)
    blocks, size = [], 0
    while size <= most and (block := file.read(ImageFile.MAXBLOCK)):
        blocks.append(block)
        size += len(block)
    return b"".join(blocks) if size <= most else b""
