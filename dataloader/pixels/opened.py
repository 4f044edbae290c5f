"""Our readers in the place of `load`, for a file whose header Pillow has parsed."""

from typing import Any, NamedTuple

from PIL import Image

from dataloader.core.stand_ins import find_patched
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.formats import PNG
from dataloader.pixels.formats.format import DAMAGED, Format
from dataloader.pixels.images import LARGE_PIXELS, Pixels, as_image, lazy_class
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.plan import Plan
from dataloader.pixels.readers import ReadOptions
from dataloader.storage.streams import read_whole


class SoundFile(NamedTuple):
    """A file that a reader has accepted. Damage to its pixels makes Pillow warn at most."""

    pixels: Pixels
    format: Format
    kernel: Kernel
    data: bytes
    shrink: int  # A draft has made each side this many times shorter.
    in_own_mode: Image.Image | None  # This takes the place of `pixels`, if the kernel cannot.

    @property
    def weight(self) -> int:
        """It holds about this many bytes."""
        width, height = self.pixels.size
        return len(self.data) + self.format.holds_pixels * width * height * len(self.pixels.mode)


def check_file(image: Any, format: Format) -> SoundFile | Unsupported:
    """Read an image's file, and leave the image as it is."""
    try:
        return _check(image, format)
    except Exception as error:  # Pillow will meet the same trouble, and report it.
        return Unsupported(f"reading it raised {type(error).__name__}")


def finish_loading(image: Any, file: SoundFile) -> None:
    """Leave an image as Pillow's `load` does. Unless it is in its own mode, it has its pixels."""
    if file.in_own_mode is not None:
        image.im = file.in_own_mode.im
        Image.Image.load(image)  # This gives the pixels their palette.
    _, _, start, _ = image.tile[0]
    vars(image).update(tile=[], map=None)
    image.readonly = 0
    file.format.leave_as_loaded(image, file.data, start)
    if image._exclusive_fp:
        image.fp.close()
    image.fp = None


def _check(image: Any, format: Format) -> SoundFile | Unsupported:
    refusal = format.refuse_header(image)
    if refusal is not None:
        return refusal
    kernel = find_kernel()
    if isinstance(kernel, Unsupported):
        return kernel
    decoder = decoder_for(kernel)
    if format in decoder.refusals:
        return decoder.refusals[format]
    content = read_whole(image.fp, format.max_bytes)
    if not format.is_usual(image, content):
        return DAMAGED
    shrink = format.shrink_of(image)
    pixels = decoder.open(content, ReadOptions(most_shrink=shrink, is_parsed=True))
    if pixels is None or pixels.size != image.size:
        return DAMAGED
    in_own_mode = format.in_own_mode(image, pixels)
    if in_own_mode is None and pixels.mode != image.mode:
        return DAMAGED
    return SoundFile(pixels, format, kernel, content, shrink, in_own_mode)


def load_at_once(image: Any) -> None:
    """Load an image that has just been opened, if it is a PNG file and that is quicker."""
    if lazy_class(image) is not PNG.plugin or image.width * image.height < LARGE_PIXELS:
        return
    if find_patched(PNG.plugin, ("load", "load_read"), "PIL.") is not None:
        return
    file = check_file(image, PNG)
    if isinstance(file, Unsupported):
        return
    if file.in_own_mode is None:
        pixels = file.kernel.run(file.pixels, Plan(image.size, image.mode))
        if pixels is None:
            return
        image.im = as_image(pixels).im
    finish_loading(image, file)
