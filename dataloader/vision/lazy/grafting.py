"""Lazy images of Pillow's very own classes, for worker processes.

Code may test `type(image) is Image.Image`, which no subclass passes. So in a worker, Pillow's
classes get methods that hand a lazy image to those of its lazy class, and any other to Pillow's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from PIL import Image, ImageFile

from dataloader.core.compiling import uncompiled
from dataloader.vision.decode import LAZY_CLASS
from dataloader.vision.lazy import image as lazy
from dataloader.vision.stand_ins import original_of, stand_in


def graft() -> None:
    if lazy.pillows_methods.__dict__:
        return
    for name in (*lazy.RECORDED, "__copy__", "tobytes"):
        stand_in(Image.Image, name, partial(_dispatcher, name))
        setattr(lazy.pillows_methods, name, original_of(getattr(Image.Image, name)))
    stand_in(ImageFile.ImageFile, "load", partial(_dispatcher, "load"))
    Image.Image._im = property(_get_pixels, _set_pixels)  # type: ignore[assignment]


def _dispatcher(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        kind = self.__dict__.get(LAZY_CLASS)
        if kind is None:
            return original(self, *args, **kwargs)
        return _call_lazily(getattr(kind, name), self, args, kwargs)

    return method


@uncompiled
def _call_lazily(method: Any, image: Image.Image, args: Any, kwargs: Any) -> Any:
    return method(image, *args, **kwargs)


def _get_pixels(image: Image.Image) -> Any:
    state = image.__dict__
    if "_lazy" in state:
        lazy.settle(image)
    try:
        return state["_im"]
    except KeyError:
        raise AttributeError("_im") from None


def _set_pixels(image: Image.Image, core: Any) -> None:
    state = image.__dict__
    state["_im"] = core
    if LAZY_CLASS in state:
        lazy.become_plain(image)
