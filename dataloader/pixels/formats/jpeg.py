"""Baseline JPEG files, which `csrc/jpeg` reads.

libjpeg only warns about bad entropy data, so a file whose markers are sound cannot raise later.
Its pixels can therefore wait until a crop says which of them are needed.
"""

import io
from typing import Any

import numpy as np
import PIL
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.formats.format import Format
from dataloader.pixels.images import as_image
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.readers import ReadOptions, open_in_c
from dataloader.pixels.view import View


class Jpeg(Format):
    plugin = JpegImageFile
    signature = b"\xff\xd8"
    suffixes = (".jpg", "jpeg")
    max_bytes = 64 << 20
    is_read_in_c = True
    decodes_late = True

    def trial(self, kernel: Kernel) -> Unsupported | None:
        return _try_pixels(kernel, format=self)

    def refuse_header(self, image: Any) -> Unsupported | None:
        usual_tile = ("jpeg", (0, 0, *image.size), 0, (image.mode, ""))
        if any(image.decoderconfig[1:]) or image.tile != [usual_tile]:
            return Unsupported("draft() has changed how it is decoded")
        if "progressive" in image.info:
            return Unsupported("it is progressive")
        return None

    def shrink_of(self, image: Any) -> int:
        return int(image.decoderconfig[0]) if image.decoderconfig else 1


@Trial
def _try_pixels(kernel: Kernel, format: Jpeg) -> Unsupported | None:
    """Pillow may be built on another libjpeg, whose pixels differ."""
    noise = Image.frombytes("RGB", (37, 19), np.random.default_rng(0).bytes(37 * 19 * 3))
    for subsampling in range(3):
        file = io.BytesIO()
        noise.save(file, "JPEG", subsampling=subsampling)
        for shrink in (1, 2, 4, 8):
            expected = format.from_pillow(file.getvalue(), shrink)
            if _ours(file.getvalue(), shrink, kernel) != expected.tobytes():
                return Unsupported(
                    f"Pillow {PIL.__version__} has its own JPEG pixels and reads those"
                )
    return None


def _ours(content: bytes, shrink: int, kernel: Kernel) -> bytes | None:
    options = ReadOptions(most_shrink=shrink)
    (opened,) = open_in_c([content], ["JPEG"], options, kernel.vector).images
    pixels = opened and kernel.pixels(opened, View.whole(opened.size))
    return as_image(pixels).tobytes() if pixels else None
