"""The image that records calls such as `convert`, `crop` and `resize` instead of doing them.

Pillow reaches an image's pixels through its attribute `_im`. The first look at that computes them,
and turns the image into one of Pillow's own class. So no other method needs to be known here.
"""

from types import FunctionType, SimpleNamespace
from typing import Any

from PIL import Image

from dataloader.core.compiling import uncompiled
from dataloader.core.extension import native
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy import calls
from dataloader.fusion.lazy.disguise import ORIGINAL_CLASS, Disguised, disguise, set_class
from dataloader.fusion.lazy.pending import Pending
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import LAZY_CLASS, Pixels, lazy_class
from dataloader.pixels.ops import Operation
from dataloader.pixels.ops.colour import Grayscale

_MOST_USES = 8  # For an image that is cut into many tiles, Pillow's own `crop` costs less.
RECORDED = ("convert", "copy", "crop", "resize", "transpose", "point", "filter", "transform")

WATCH = "_lazy_watch"  # An image whose file may be in a cache holds its origin under this name.
_CORE = "_lazy_core"  # This list gets the image's pixels, for the results of its `load`.

pillows_methods: Any = SimpleNamespace()  # It is empty until `grafting` has replaced them.


class LazyImage(Image.Image, metaclass=Disguised):
    """The image may change its class in the middle of a method, so none of them uses `super()`."""

    __class__: Any = ORIGINAL_CLASS
    # These are the pixels and the image's mode. An RGB image may have grey pixels.
    _lazy: tuple[Pending, str]

    def convert(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Image.Image:
        is_known = type(mode) is str and mode in ("L", "RGB") and not args and not kwargs
        if mode is None or not is_known or "transparency" in self.info:
            return _plain(self).convert(self, mode, *args, **kwargs)
        pending = pending_of(self)
        if pending is not None:
            is_greyed = mode == "L" and pending.mode != "L"
            return lazy_image(self, pending.then(Grayscale() if is_greyed else None), mode)
        # Pillow has decoded the file, but the kernel can still do what follows.
        stays_grey = self.mode == "L" and "transparency" not in self.info
        done = _plain(self).convert(self, "L" if stays_grey else mode)
        kernel = find_kernel()
        if isinstance(kernel, Unsupported) or not calls.is_modest(*done.size):
            return done if done.mode == mode else done.convert(mode)
        return lazy_image(done, Pending(done, done.size, done.mode, kernel), mode)

    def load(self) -> Any:
        lazy_class(self)._check_file(self)
        return pixel_access(self) or self.load()

    def copy(self) -> Image.Image:
        return record(self, None) or _plain(self).copy(self)

    __copy__ = copy

    def crop(self, box: Any = None) -> Image.Image:
        operation = calls.crop(box)
        return (operation and record(self, operation)) or _plain(self).crop(self, box)

    def resize(
        self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
    ) -> Image.Image:
        whole = calls.resize(size, resample) if reducing_gap is None else None
        if whole is not None and box is None:
            done = record(self, None if whole.size == self.size else whole)
        else:
            operation = whole and calls.resize_box(self.size, whole, box)
            done = record(self, operation) if operation else None
        return done or _plain(self).resize(self, size, resample, box, reducing_gap)

    def transpose(self, method: Any) -> Image.Image:
        operation = calls.transpose(method)
        return (operation and record(self, operation)) or _plain(self).transpose(self, method)

    def point(self, lut: Any, mode: str | None = None) -> Image.Image:
        if mode is None and pending_of(self) is not None:
            bands = len(self.mode)
            if type(lut) is FunctionType:
                lut = [lut(level) for level in range(256)] * bands
            operation = calls.point(lut, bands)
            if operation and (done := record(self, operation)):
                return done
        return _plain(self).point(self, lut, mode)

    def filter(self, filter: Any) -> Image.Image:
        operation = calls.filter(filter)
        return (operation and record(self, operation)) or _plain(self).filter(self, filter)

    def transform(
        self,
        size: Any,
        method: Any,
        data: Any = None,
        resample: Any = Image.Resampling.NEAREST,
        fill: Any = 1,
        fillcolor: Any = None,
    ) -> Image.Image:
        operation = calls.transform(self.mode, size, method, data, resample, fillcolor)
        done = operation and record(self, operation)
        return done or _plain(self).transform(self, size, method, data, resample, fill, fillcolor)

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
        become_plain(self)

    def _check_file(self) -> None:
        """Raise whatever loading would. Only an image that was opened has a file."""


disguise(LazyImage, Image.Image)


def pending_of(image: Image.Image) -> Pending | None:
    """Return the pixels of an image that is still lazy. A damaged file raises here."""
    check_file = getattr(lazy_class(image), "_check_file", None)
    if check_file is not None:
        check_file(image)
    pending, mode = vars(image).get("_lazy") or (None, "")
    if pending is None or mode not in ("L", "RGB"):
        return None
    # Other code may have changed the image behind its back.
    return pending if pending.size == image.size and mode == image.mode else None


@uncompiled
def settle(image: Image.Image) -> None:
    """Compute the pixels, and leave an image of Pillow's own class."""
    lazy = vars(image).get("_lazy")
    if lazy is not None:
        core = lazy[0].image(lazy[1]).im
        if "_lazy" in vars(image):  # Another thread may have been faster.
            vars(image)["_im"] = core
            vars(image).get(_CORE, []).append(core)
    become_plain(image)


def pixel_access(image: Image.Image) -> Any:
    """Return what `load` does, if the image is lazy. Most callers drop it, so it only waits."""
    core = vars(image).setdefault(_CORE, [])
    lazy = vars(image).get("_lazy")
    if lazy is None:
        vars(image).pop(_CORE, None)
        return None
    return _PixelAccess(image, lazy, core)


def has_lent_access(image: Image.Image) -> bool:
    return _CORE in vars(image)


class _PixelAccess:
    __slots__ = ("_core", "_get", "_image", "_lazy", "_set")

    def __init__(self, image: Image.Image, lazy: tuple[Pending, str], core: list[Any]) -> None:
        self._image = image
        self._lazy = lazy
        self._core = core

    def __getitem__(self, place: Any) -> Any:
        return self._real()[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._real()[place] = colour

    def __repr__(self) -> str:
        return repr(self._real())

    def _real(self) -> Any:
        if vars(self._image).get("_lazy") is self._lazy:
            settle(self._image)
        if not self._core:  # The image has been closed, which leaves such an object working.
            pending, mode = self._lazy
            self._core.append(pending.image(mode).im)
        real = self._core[0].pixel_access(False)
        self._get = real.__getitem__
        self._set = real.__setitem__
        set_class(self, _UsedPixelAccess)
        return real


class _UsedPixelAccess(_PixelAccess):
    """Its two methods are Pillow's own, so a loop over the pixels runs no Python of ours."""

    __slots__ = ()
    __getitem__ = vars(_PixelAccess)["_get"]
    __setitem__ = vars(_PixelAccess)["_set"]


def _plain(image: Image.Image) -> type[Image.Image]:
    return pillows_methods if vars(pillows_methods) else image.__class__


def become_lazy(image: Image.Image, kind: type) -> None:
    if vars(pillows_methods):
        vars(image)[LAZY_CLASS] = kind
    else:
        set_class(image, kind)


def become_plain(image: Image.Image) -> None:
    if vars(image).pop(LAZY_CLASS, None) is None:
        set_class(image, image.__class__)
    for name in ("_lazy", _CORE, WATCH):
        vars(image).pop(name, None)


def record(image: Image.Image, operation: Operation | None) -> Image.Image | None:
    pending = pending_of(image)
    if pending is None or pending.uses >= _MOST_USES:
        return None
    return lazy_image(image, pending.then(operation), image.mode)


def lazy_image(model: Image.Image, pending: Pending, mode: str) -> Image.Image:
    """Make an image with the metadata that Pillow passes on from `model`."""
    image = model._new(SimpleNamespace(mode=mode, size=pending.size))  # type: ignore[arg-type]
    vars(image).update(_im=None, _lazy=(pending, mode))
    become_lazy(image, LazyImage)
    return image
