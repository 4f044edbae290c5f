"""An image as the kernel takes it: Pillow's, or bare pixels."""

from typing import Any, NamedTuple

from PIL import Image

from dataloader.core.stand_ins import original_of

# In a worker, a lazy image keeps Pillow's class and holds its lazy one under this name.
LAZY_CLASS = "_lazy_class"
LARGE_PIXELS = 96 * 96  # On fewer, the C code saves less time than its bookkeeping takes.


class Pixels(NamedTuple):
    """An image that has not cost a Pillow object."""

    # This is bytes: one for each pixel in mode L, and RGBX in mode RGB. Or it is a capsule, which
    # decodes just the pixels that the kernel asks for, and may find a flaw only then.
    data: Any
    size: tuple[int, int]
    mode: str


Decoded = Image.Image | Pixels


def as_image(image: Decoded) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    stored = "L" if image.mode == "L" else "RGBX"
    made: Image.Image = original_of(Image.new)(image.mode, image.size, None)
    made.frombytes(image.data, "raw", stored)
    return made


def lazy_class(image: Image.Image) -> Any:
    return vars(image).get(LAZY_CLASS) or type(image)


def require_sound(image: Image.Image) -> None:
    """Raise whatever loading the image does. A lazy image checks its file, and stays lazy."""
    check_file = getattr(lazy_class(image), "_check_file", None)
    if check_file is not None:
        check_file(image)
    if "_lazy" not in vars(image):
        image.load()
