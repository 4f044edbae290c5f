"""Lazy images of Pillow's very own classes, wherever stand-ins are installed.

Code may test `type(image) is Image.Image`, which no subclass passes. So there, Pillow's
classes get methods that hand a lazy image to those of its lazy class, and any other to Pillow's.
"""

from collections.abc import Callable
from typing import Any

from PIL import Image

from dataloader.core.compiling import uncompiled
from dataloader.core.stand_ins import is_stand_in, original_of
from dataloader.fusion.lazy import image as lazy
from dataloader.pixels.images import LAZY_CLASS


def is_lazy(image: Any, /, *args: Any, **kwargs: Any) -> bool:
    return LAZY_CLASS in image.__dict__


def lazy_method(name: str) -> Callable[..., Any]:
    """Return a function that calls this method of an image's lazy class."""

    @uncompiled
    def call(image: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = image.__dict__.get(LAZY_CLASS)
        if kind is None:  # Another thread has just computed the pixels.
            return getattr(image, name)(*args, **kwargs)
        return getattr(kind, name)(image, *args, **kwargs)

    return call


def has_pixels_pending(image: Any) -> bool:
    return "_lazy" in image.__dict__


@uncompiled
def load_lazily(original: Callable[..., Any], image: Any) -> Any:
    return lazy.pixel_access(image) or original(image)


def graft() -> bool:
    """Let lazy images keep Pillow's classes from now on. Return False if those lack stand-ins."""
    methods = {name: getattr(Image.Image, name) for name in (*lazy.RECORDED, "__copy__", "tobytes")}
    if not all(map(is_stand_in, methods.values())):
        return False
    Image.Image._im = property(_get_pixels, _set_pixels)  # type: ignore[assignment]
    # Other threads may be using Pillow, so the methods appear all at once.
    vars(lazy.pillows_methods).update({name: original_of(each) for name, each in methods.items()})
    return True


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
