"""Small PNG files, which `csrc/png` reads.

Pillow holds the GIL for most of a small file, which makes two threads slower than one.
"""

from typing import Any

from PIL.PngImagePlugin import PngImageFile

from dataloader.core.extension import native
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.formats.format import Format
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.png_metadata import SIGNATURE

_MOST_LAZY_PIXELS = 64 * 64  # Pillow's zlib is the faster one, which larger files make up for.
_END = b"\0\0\0\0IEND\xaeB`\x82"
_CHECKSUM_BYTES = 4


class Png(Format):
    plugin = PngImageFile
    signature = SIGNATURE
    suffixes = (".png",)
    max_bytes = 4 << 20
    is_read_in_c = True

    def trial(self, kernel: Kernel) -> Unsupported | None:
        """The format is lossless, so all releases of Pillow give the same pixels."""
        if not getattr(native, "HAS_PNG", False):
            return Unsupported("zlib was not found, so Pillow reads PNG files")
        return None

    def refuse_header(self, image: Any) -> Unsupported | None:
        if image.mode not in ("L", "RGB") or image.width * image.height > _MOST_LAZY_PIXELS:
            return Unsupported(f"it is a PNG of over {_MOST_LAZY_PIXELS:,} pixels, or not L or RGB")
        return None

    def is_usual(self, image: Any, content: bytes) -> bool:
        ((_, box, start, stored_mode),) = image.tile
        if box != (0, 0, *image.size) or stored_mode != image.mode or image.png is None:
            return False
        # Pillow adds to `info` what it finds behind the pixels, so nothing may be there.
        length = int.from_bytes(content[start - 8 : start - 4], "big")
        return content[start + length + _CHECKSUM_BYTES :] == _END

    def leave_as_loaded(self, image: Any) -> None:
        image._text = image.png.im_text
        image.png.close()
        image.png = None
