"""PNG files that are not interlaced, which `csrc/png` reads.

All of a file is inflated when it is opened, since damage anywhere is an error. Its filters are
undone only as far as a crop needs.
"""

import io
from importlib.util import find_spec
from typing import Any

import PIL
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from dataloader.core.extension import native
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.formats.format import Format
from dataloader.pixels.images import Pixels
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.png_metadata import SIGNATURE
from dataloader.storage.cache.origins import UncachedFile

_CHUNK_HEAD = 8  # A chunk's length and type come before its data, and a checksum after it.
_CHECKSUM = 4
_END = b"\0\0\0\0IEND"
_UNREAD_DATA = "_PngImageFile__idat"


class Png(Format):
    plugin = PngImageFile
    signature = SIGNATURE
    suffixes = (".png",)
    max_bytes = 256 << 20
    is_read_in_c = True
    decodes_late = True
    holds_pixels = True

    def trial(self, kernel: Kernel) -> Unsupported | None:
        """The format is lossless, so all releases of Pillow give the same pixels."""
        if not _load_libdeflate():
            return Unsupported("libdeflate was not found, so Pillow reads PNG files")
        return None

    def refuse_header(self, image: Any) -> Unsupported | None:
        if image.info.get("interlace"):
            return Unsupported("it is interlaced")
        return _try_end_of_load()

    def is_usual(self, image: Any, content: bytes) -> bool:
        ((codec, box, start, stored_mode),) = image.tile
        parser = image.png
        if parser is None or (image.mode, stored_mode) != (parser.im_mode, parser.im_rawmode):
            return False
        is_whole = codec == "zip" and box == (0, 0, *image.size) and not image.decoderconfig
        return is_whole and content[start - 4 : start] == b"IDAT"

    def in_own_mode(self, image: Any, pixels: Pixels) -> Image.Image | None:
        *_, stored_mode = image.tile[0]
        if stored_mode in ("L", "RGB"):
            return None
        rows = memoryview(native.png_rows(pixels.data))
        stored: Any = rows[len(rows) // (image.height + 1) :]
        return Image.frombytes(image.mode, image.size, stored, "raw", stored_mode)

    def leave_as_loaded(self, image: Any, content: bytes, start: int) -> None:
        """The plugin reads the chunks behind the pixels, and raises what it does for those."""
        at = start - _CHUNK_HEAD
        while content[at + 4 : at + _CHUNK_HEAD] == b"IDAT":
            at += _CHUNK_HEAD + int.from_bytes(content[at : at + 4], "big") + _CHECKSUM
        vars(image)[_UNREAD_DATA] = 0
        if image._exclusive_fp and content.startswith(_END, at):
            # There are none, and asking the file again would show in the time of a small image.
            image._text = image.png.im_text
            image.png.close()
            image.png = None
        else:
            image.fp.seek(at - _CHECKSUM)
            image.load_end()


def _load_libdeflate() -> bool:
    """The package's extension holds the C library. Our C code calls that, without the GIL."""
    found = find_spec("deflate") and find_spec("deflate._deflate")
    return bool(found and native.use_libdeflate(found.origin))


@Trial
def _try_end_of_load() -> Unsupported | None:
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    image = PngImageFile(UncachedFile(file.getvalue()))
    image.load()
    if vars(image).get(_UNREAD_DATA) != 0:
        return Unsupported(f"Pillow {PIL.__version__} loads PNG files in another way")
    return None
