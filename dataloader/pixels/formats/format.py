"""What the decoder needs to know about one format of image files."""

from typing import Any, ClassVar

from PIL import Image, ImageFile

from dataloader.core.unsupported import Unsupported
from dataloader.pixels.images import Pixels
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.readers import ReadOptions
from dataloader.storage.cache.origins import UncachedFile

DAMAGED = Unsupported("it is damaged or unusual")


class Format:
    """Pillow's plugin always parses the header. A format says when our reader can do the rest."""

    plugin: ClassVar[type[ImageFile.ImageFile]]
    signature: ClassVar[bytes]  # Each file begins with this.
    suffixes: ClassVar[tuple[str, ...]]  # The tuned path leaves files of other names to Pillow.
    max_bytes: ClassVar[int]
    is_read_in_c: ClassVar[bool] = False  # If not, the format defines `read`.
    decodes_late: ClassVar[bool] = False  # If so, a flaw shows only once the kernel reads pixels.
    holds_pixels: ClassVar[bool] = False  # If so, an open file is as large as its pixels.

    @property
    def name(self) -> str:
        return str(self.plugin.format)

    def trial(self, kernel: Kernel) -> Unsupported | None:
        """Compare the reader with the installed Pillow."""
        raise NotImplementedError

    def read(self, content: bytes, options: ReadOptions) -> Pixels | None:
        """Give the file's pixels in mode L or RGB, or None to leave it to Pillow."""
        raise NotImplementedError

    def refuse_header(self, image: Any) -> Unsupported | None:
        """Judge an image that Pillow has opened, before its file is read."""
        return None

    def is_usual(self, image: Any, content: bytes) -> bool:
        """Whether Pillow's `load` would do nothing but give the image its pixels."""
        return True

    def shrink_of(self, image: Any) -> int:
        """Say how many times shorter `draft` has made each side."""
        return 1

    def in_own_mode(self, image: Any, pixels: Pixels) -> Image.Image | None:
        """Decode a file of which the kernel would read only a converted form, as with a palette."""
        return None

    def leave_as_loaded(self, image: Any, content: bytes, start: int) -> None:
        """Do what the plugin's own `load` does besides decoding the pixels from `start` on."""

    def from_pillow(self, content: bytes, shrink: int) -> Image.Image:
        """Decode a file whose flaw has shown late. Unlike `Image.open`, this has no pixel limit."""
        image = self.plugin(UncachedFile(content))
        if shrink > 1:
            image.draft(None, (image.width // shrink, image.height // shrink))
        image.load()
        return image
