"""`ImageEnhance` on a lazy image.

An enhancer makes a plainer form of its image, called `degenerate`, and later blends the two.
Here that form waits. If neither image has been touched by then, the blend is one operation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageEnhance

from dataloader.core.stand_ins import original_of
from dataloader.core.switch import is_fusing
from dataloader.fusion.lazy.image import lazy_image, pending_of
from dataloader.fusion.lazy.pending import Pending, Recipe
from dataloader.pixels.images import LAZY_CLASS
from dataloader.pixels.ops import colour
from dataloader.pixels.ops.filters import Sharpness

ENHANCERS: dict[type, Any] = {
    ImageEnhance.Brightness: colour.Brightness,
    ImageEnhance.Color: colour.Saturation,
    ImageEnhance.Contrast: colour.Contrast,
    ImageEnhance.Sharpness: Sharpness,
}


@dataclass(frozen=True)
class _Degenerate(Recipe):
    enhancer: Any
    source: Pending
    mode: str

    def make(self) -> Image.Image:
        plain = object.__new__(self.enhancer)
        original_of(self.enhancer.__init__)(plain, self.source.image(self.mode))
        made: Image.Image = plain.degenerate
        return made.convert(self.mode)


def is_of_lazy_image(enhancer: Any, /, *args: Any, **kwargs: Any) -> bool:
    if not is_fusing() or type(enhancer) not in ENHANCERS or len(args) != 1 or kwargs:
        return False
    return isinstance(args[0], Image.Image) and LAZY_CLASS in vars(args[0])


def begin(original: Callable[..., None], enhancer: Any, image: Image.Image) -> None:
    kind = type(enhancer)
    # Pillow's `Brightness` leaves a file unread, and its `Color` a grey image.
    is_unread = kind is ImageEnhance.Brightness and "_lazy" not in vars(image)
    is_unchanged = kind is ImageEnhance.Color and image.mode == "L"
    source = None if is_unread or is_unchanged else pending_of(image)
    if type(source) is not Pending or "transparency" in image.info:
        original(enhancer, image)
        return
    source.is_shared = True
    recipe = _Degenerate(kind, source, image.mode)
    pending = Pending(recipe, source.size, image.mode, source.kernel)
    model = image if ENHANCERS[kind].keeps_info else Image.Image()
    enhancer.image = image
    if kind is ImageEnhance.Color:
        enhancer.intermediate_mode = "L"
    enhancer.degenerate = lazy_image(model, pending, image.mode)


def blend(original: Callable[..., Image.Image], im1: Any, im2: Any, alpha: Any) -> Any:
    if not (isinstance(im1, Image.Image) and isinstance(im2, Image.Image) and "_lazy" in vars(im1)):
        return None
    recipe = getattr(pending_of(im1), "content", None)
    if type(recipe) is not _Degenerate or not im1.mode == im2.mode == recipe.mode:
        return None
    if not isinstance(alpha, int | float) or pending_of(im2) is not recipe.source:
        return None
    if not abs(alpha) <= colour.LARGEST_FACTOR:
        return None
    operation = ENHANCERS[recipe.enhancer](float(alpha))
    return lazy_image(im1, recipe.source.then(operation), recipe.mode)
