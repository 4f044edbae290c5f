"""Crops, resizes and flips, folded into as few passes over the pixels as give the same values."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from PIL import Image

from dataloader.vision.geometry import Box, Size
from dataloader.vision.output import Output


class View(NamedTuple):
    """One pass: cut out `box`, resize it to `scaled`, keep `size` from `corner` on, and flip.

    What is kept may reach outside the resized image, and is black there.
    """

    box: Box
    scaled: Size
    corner: tuple[int, int]
    size: Size
    flip: bool = False
    filter: int = Image.Resampling.NEAREST
    coarse: bool = False  # the arithmetic of torch's resize of uint8 tensors, not Pillow's

    @classmethod
    def whole(cls, size: Size) -> "View":
        return cls((0, 0, *size), size, (0, 0), size)

    def apply(self, image: Image.Image) -> Image.Image:
        """The definition of the result, which the C kernel must equal."""
        (left, top, width, height), (x, y) = self.box, self.corner
        image = image.crop((left, top, left + width, top + height)).resize(self.scaled, self.filter)
        image = image.crop((x, y, x + self.size[0], y + self.size[1]))
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.flip else image


Edit = Callable[[Image.Image], Image.Image]  # takes and gives mode L or RGB


def to_grey(image: Image.Image) -> Image.Image:
    """The one edit that moves no pixel."""
    return image.convert("L")


class Plan:
    """What is to be done to an image. Nearly always that is one `view`, with nothing `earlier`."""

    __slots__ = ("earlier", "mode", "view")

    def __init__(self, size: Size, mode: str) -> None:
        if 0 in size:
            raise ValueError("the image has no pixels")
        self.mode = mode  # of the source
        self.earlier: list[View | Edit] = []
        self.view = View.whole(size)

    @property
    def size(self) -> Size:
        return self.view.size

    def crop(self, left: int, top: int, width: int, height: int) -> None:
        """Outside the image it is black."""
        size, have = (width, height), self.view.size
        inside = 0 <= left <= have[0] - width and 0 <= top <= have[1] - height
        if not inside and not self._shows_all():  # what was cut off must not come back
            self._next_pass()
        box, scaled, (x, y), _, flip, filter, coarse = self.view
        left = have[0] - left - width if flip else left
        if inside and box[2:] == scaled and self._shows_all():
            self.view = View((box[0] + left, box[1] + top, *size), size, (0, 0), size, flip)
        else:
            self.view = View(box, scaled, (x + left, y + top), size, flip, filter, coarse)

    def resize(self, size: Size, filter: int, coarse: bool = False) -> None:
        view = self.view
        if size == view.size:
            return
        # Resizing is not quite symmetric, so it does not commute with a flip.
        if view.flip or view.box[2:] != view.scaled or not self._shows_all():
            self._next_pass()
        self.view = View(self.view.box, size, (0, 0), size, False, filter, coarse)

    def flip(self) -> None:
        view = self.view
        self.view = View(*view[:4], not view.flip, *view[5:])

    def edit(self, edit: Edit, size: Size) -> None:
        """A step that no view can hold. Its result has this size."""
        self.earlier += [self.view, edit]
        self.view = View.whole(size)

    def apply(self, image: Image.Image) -> Image.Image:
        """Carry it out with Pillow alone."""
        for stage in (*self.earlier, self.view):
            image = stage.apply(image) if isinstance(stage, View) else stage(image)
        return image

    def _shows_all(self) -> bool:
        return self.view.corner == (0, 0) and self.view.size == self.view.scaled

    def _next_pass(self) -> None:
        self.earlier.append(self.view)
        self.view = View.whole(self.view.size)


class Pipeline(Protocol):
    """A transform that can be planned."""

    @property
    def output(self) -> Output: ...

    @property
    def signature(self) -> str:
        """Tells apart whatever `prepare` may do. It is part of the keys in caches."""

    @property
    def random(self) -> bool: ...

    def prepare(self, plan: Plan) -> None:
        """Add the steps before the first random one."""

    def vary(self, plan: Plan) -> None:
        """Make the random choices, and add the other steps."""
