"""Crops, resizes and the horizontal flip. The kernel does a run of them in one pass."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from dataloader.vision.ops import Kind, Operation, Size, fold

if TYPE_CHECKING:
    from dataloader.vision.plan import Plan

Box = tuple[int, int, int, int]  # This is left, top, width and height.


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
    coarse: bool = False

    @classmethod
    def whole(cls, size: Size) -> "View":
        return cls((0, 0, *size), size, (0, 0), size)

    def as_bytes(self) -> bytes:
        """Return it as the C code holds it."""
        return struct.pack("13i", *self.box, *self.scaled, *self.corner, *self.size, *self[4:])

    @property
    def keeps_all(self) -> bool:
        return self.corner == (0, 0) and self.size == self.scaled


@dataclass(frozen=True)
class Crop(Operation):
    """Where the box reaches outside the image, it is black."""

    kind = Kind.SPATIAL
    box: Box
    keeps_info: bool = True

    def apply(self, image: Image.Image) -> Image.Image:
        left, top, width, height = self.box
        return image.crop((left, top, left + width, top + height))

    def output_size(self, size: Size) -> Size:
        return self.box[2:]

    apply_to_mask = apply


def centre_box(size: Size, window: Size) -> Box:
    """Place a centre crop where torchvision does. The window may be the larger."""

    def offset(spare: int) -> int:
        return round(spare / 2) if spare >= 0 else -(-spare // 2)

    return offset(size[0] - window[0]), offset(size[1] - window[1]), *window


@fold(Crop)
def _fold_crop(crop: Crop, plan: "Plan") -> None:
    (left, top, width, height), size, have = crop.box, crop.box[2:], plan.view.size
    inside = 0 <= left <= have[0] - width and 0 <= top <= have[1] - height
    if not inside and not plan.view.keeps_all:  # What was cut off must not come back.
        plan.begin_pass()
    box, scaled, (x, y), _, flip, filter, coarse = plan.view
    left = have[0] - left - width if flip else left
    if inside and box[2:] == scaled and plan.view.keeps_all:
        plan.view = View((box[0] + left, box[1] + top, *size), size, (0, 0), size, flip)
    else:
        plan.view = View(box, scaled, (x + left, y + top), size, flip, filter, coarse)


@dataclass(frozen=True)
class Resize(Operation):
    kind = Kind.SPATIAL
    size: Size
    filter: int
    # torch resizes uint8 tensors with coarser weights. With this, torch defines the result.
    coarse: bool = False

    def apply(self, image: Image.Image) -> Image.Image:
        return image.resize(self.size, self.filter)

    def output_size(self, size: Size) -> Size:
        return self.size

    def apply_to_mask(self, mask: Image.Image) -> Image.Image:
        return mask.resize(self.size, Image.Resampling.NEAREST)


@fold(Resize)
def _fold_resize(resize: Resize, plan: "Plan") -> None:
    view, size = plan.view, resize.size
    if size == view.size:
        return
    # Resizing is not quite symmetric, so it does not commute with a flip.
    if view.flip or view.box[2:] != view.scaled or not view.keeps_all:
        plan.begin_pass()
    plan.view = View(plan.view.box, size, (0, 0), size, False, resize.filter, resize.coarse)


@dataclass(frozen=True)
class HorizontalFlip(Operation):
    kind = Kind.SPATIAL

    def apply(self, image: Image.Image) -> Image.Image:
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    apply_to_mask = apply


@fold(HorizontalFlip)
def _fold_flip(flip: HorizontalFlip, plan: "Plan") -> None:
    plan.view = plan.view._replace(flip=not plan.view.flip)
