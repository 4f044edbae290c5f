"""A new image of one colour, onto which a lazy one is pasted. Together they are padding.

`ImageOps.expand` and `pad` work in this way, and so does most code that makes an image square.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from dataloader.core.compiling import uncompiled
from dataloader.core.sizes import Size
from dataloader.core.tally import image_counts
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy import calls
from dataloader.fusion.lazy.image import has_lent_access, lazy_image, pending_of
from dataloader.fusion.lazy.pending import Pending, Recipe
from dataloader.fusion.patience import Patience
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import LARGE_PIXELS
from dataloader.pixels.ops import Colour

_NO_METADATA = Image.Image()
# After 8 new images in a row that Pillow had to make after all, the next 512 are plain ones.
_patience = Patience(8, 64)


@dataclass(frozen=True)
class _Blank(Recipe):
    new: Callable[..., Image.Image]
    mode: str
    size: Size
    colour: Any  # This is as it was given, and `levels` as the kernel takes it.
    levels: Colour

    def make(self) -> Image.Image:
        _patience.lose()
        return self.new(self.mode, self.size, self.colour)


def new(original: Callable[..., Image.Image], mode: Any, size: Any, color: Any) -> Any:
    """It is worth waiting only in a batch that has lazy images."""
    if type(mode) is not str or not image_counts().gains:
        return None
    if _patience.is_resting:
        _patience.rest()
        return None
    sides = calls.size_of(size)
    levels = calls.colour(color, mode)
    if sides is None or levels is None or sides[0] * sides[1] < LARGE_PIXELS:
        return None
    kernel = find_kernel()
    if isinstance(kernel, Unsupported):
        return None
    blank = _Blank(original, mode, sides, color, levels)
    return lazy_image(_NO_METADATA, Pending(blank, sides, mode, kernel), mode)


def is_blank(image: Any, /, *args: Any, **kwargs: Any) -> bool:
    lazy = image.__dict__.get("_lazy")
    return lazy is not None and type(getattr(lazy[0], "content", None)) is _Blank


@uncompiled
def paste(original: Callable[..., None], canvas: Any, /, *args: Any, **kwargs: Any) -> None:
    if not _record_paste(canvas, *args, **kwargs):
        original(canvas, *args, **kwargs)


def _record_paste(canvas: Any, /, *args: Any, **kwargs: Any) -> bool:
    given = dict(zip(("im", "box"), args, strict=False)) | kwargs
    source = given.get("im")
    if len(given) != len(args) + len(kwargs) or not given.keys() <= {"im", "box"}:
        return False
    if not isinstance(source, Image.Image) or source is canvas or source.mode != canvas.mode:
        return False
    blank = getattr(pending_of(canvas), "content", None)
    if type(blank) is not _Blank or blank.mode != canvas.mode or has_lent_access(canvas):
        return False
    operations = calls.paste(canvas.size, blank.levels, source.size, given.get("box"))
    pending = operations and pending_of(source)
    if not operations or type(pending) is not Pending:
        return False
    for operation in operations:
        pending = pending.then(operation)
    vars(canvas)["_lazy"] = pending, canvas.mode
    _patience.gain()
    return True
