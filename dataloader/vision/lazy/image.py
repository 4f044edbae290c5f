"""The image that records `convert`, `crop`, `resize` and `transpose` instead of doing them.

Pillow reaches an image's pixels through its attribute `_im`. The first look at that computes them,
and turns the image into one of Pillow's own class. So no other method needs to be known here.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from dataloader.core.dataset import Unsupported
from dataloader.vision.decode import Pixels
from dataloader.vision.disguise import ORIGINAL_CLASS, Disguised, disguise, set_class
from dataloader.vision.kernel import native
from dataloader.vision.lazy.pending import Pending
from dataloader.vision.ops import Operation
from dataloader.vision.ops.colour import Grayscale
from dataloader.vision.ops.geometry import Crop, HorizontalFlip, Resize, Transpose
from dataloader.vision.trials import find_kernel

_MOST_USES = 8  # For an image that is cut into many tiles, Pillow's own `crop` costs less.
_MAX_SIDE = 1 << 16
_MAX_PIXELS = 1 << 26
_FILTERS = range(4)  # The kernel has nearest, Lanczos, bilinear and bicubic.


class LazyImage(Image.Image, metaclass=Disguised):
    """Any arguments but the most ordinary go to Pillow's method, which also finds their faults.

    The image may change its class in the middle of a method, so none of them uses `super()`.
    """

    __class__: Any = ORIGINAL_CLASS
    # These are the pixels and the image's mode. An RGB image may have grey pixels.
    _lazy: tuple[Pending, str]

    def convert(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Image.Image:
        is_known = type(mode) is str and mode in ("L", "RGB") and not args and not kwargs
        if mode is None or not is_known or "transparency" in self.info:
            return _plain(self).convert(self, mode, *args, **kwargs)
        if (pending := pending_of(self)) is not None:
            is_greyed = mode == "L" and pending.mode != "L"
            return _make(self, pending.then(Grayscale() if is_greyed else None), mode)
        # Pillow has decoded the file, but the kernel can still do what follows.
        stays_grey = self.mode == "L" and "transparency" not in self.info
        done = _plain(self).convert(self, "L" if stays_grey else mode)
        if isinstance(kernel := find_kernel(), Unsupported) or not _is_modest(*done.size):
            return done if done.mode == mode else done.convert(mode)
        return _make(done, Pending(done, done.size, done.mode, kernel), mode)

    def copy(self) -> Image.Image:
        return _record(self, None) or _plain(self).copy(self)

    __copy__ = copy

    def crop(self, box: Any = None) -> Image.Image:
        if (corners := _numbers(box, 4, (int, float, np.integer))) is not None:
            left, top, right, bottom = corners
            size = right - left, bottom - top
            if _is_modest(*size) and (done := _record(self, Crop((left, top, *size)))):
                return done
        return _plain(self).crop(self, box)

    def resize(self, size: Any, resample: Any = None, *args: Any, **kwargs: Any) -> Image.Image:
        sides = _numbers(size, 2, (int, np.integer))
        filter = Image.Resampling.BICUBIC if resample is None else resample
        is_known = isinstance(filter, int) and filter in _FILTERS and not args and not kwargs
        if sides is not None and is_known and _is_modest(*sides):
            operation = Resize((sides[0], sides[1]), int(filter))
            if done := _record(self, None if operation.size == self.size else operation):
                return done
        return _plain(self).resize(self, size, resample, *args, **kwargs)

    def transpose(self, method: Any) -> Image.Image:
        if isinstance(method, int) and 0 <= method < len(Image.Transpose):
            turn = Image.Transpose(method)
            is_mirror = turn == Image.Transpose.FLIP_LEFT_RIGHT
            if done := _record(self, HorizontalFlip() if is_mirror else Transpose(turn)):
                return done
        return _plain(self).transpose(self, method)

    def tobytes(self, *args: Any, **kwargs: Any) -> bytes:
        """NumPy and torchvision read an image with this, and need no Pillow image in between."""
        pending = None if args or kwargs else pending_of(self)
        if pending is None or not isinstance(pixels := pending.compute(), Pixels):
            return _plain(self).tobytes(self, *args, **kwargs)
        bands = 1 if pixels.mode == "L" else 4
        packed: bytes = pixels.data if self.mode == "L" else native.rgb(pixels.data, bands)
        return packed

    def __reduce_ex__(self, protocol: Any) -> Any:
        settle(self)
        return self.__reduce_ex__(protocol)

    @property
    def _im(self) -> Any:
        if "_lazy" in vars(self):
            settle(self)
        return vars(self)["_im"]

    @_im.setter
    def _im(self, core: Any) -> None:
        vars(self)["_im"] = core
        _become_plain(self)

    def _check_file(self) -> None:
        """Raise whatever loading would. Only an image that was opened has a file."""


disguise(LazyImage, Image.Image)


def pending_of(image: Image.Image) -> Pending | None:
    """Return the pixels of an image that is still lazy. A damaged file raises here."""
    if (check_file := getattr(image, "_check_file", None)) is not None:
        check_file()
    pending, mode = vars(image).get("_lazy") or (None, "")
    # Other code may have changed the image behind its back.
    return pending if pending and pending.size == image.size and mode == image.mode else None


def settle(image: Image.Image) -> None:
    """Compute the pixels, and leave an image of Pillow's own class."""
    if (lazy := vars(image).get("_lazy")) is not None:
        core = lazy[0].image(lazy[1]).im
        if "_lazy" in vars(image):  # Another thread may have been faster.
            vars(image)["_im"] = core
    _become_plain(image)


def _plain(image: Image.Image) -> type[Image.Image]:
    return image.__class__


def _become_plain(image: Image.Image) -> None:
    set_class(image, _plain(image))
    vars(image).pop("_lazy", None)


def _record(image: Image.Image, operation: Operation | None) -> Image.Image | None:
    if (pending := pending_of(image)) is None or pending.uses >= _MOST_USES:
        return None
    return _make(image, pending.then(operation), image.mode)


def _make(model: Image.Image, pending: Pending, mode: str) -> Image.Image:
    """Make an image with the metadata that Pillow passes on from `model`."""
    image = model._new(SimpleNamespace(mode=mode, size=pending.size))  # type: ignore[arg-type]
    vars(image).update(_im=None, _lazy=(pending, mode))
    set_class(image, LazyImage)
    return image


def _numbers(given: Any, count: int, kinds: tuple[type, ...]) -> list[int] | None:
    """Round the numbers as Pillow does, if they are ordinary ones."""
    if type(given) not in (tuple, list) or len(given) != count:
        return None
    numbers: list[Any] = [each for each in given if isinstance(each, kinds)]
    whole = [int(round(each)) for each in numbers if -_MAX_SIDE <= each <= _MAX_SIDE]  # noqa: RUF046
    return whole if len(whole) == count else None


def _is_modest(width: int, height: int) -> bool:
    """Whether Pillow would make an image of this size without a warning."""
    limit = Image.MAX_IMAGE_PIXELS
    most = _MAX_PIXELS if limit is None else min(limit, _MAX_PIXELS)
    return 0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE and width * height <= most
