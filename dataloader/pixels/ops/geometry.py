"""Crops, resizes and the horizontal flip. The kernel does a run of them in one pass."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.pixels.ops import Kind, Operation, fold
from dataloader.pixels.view import Box, View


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
def _fold_crop(crop: Crop, view: View) -> View | None:
    left, top, width, height = crop.box
    spare_x = view.size[0] - width
    spare_y = view.size[1] - height
    is_inside = 0 <= left <= spare_x and 0 <= top <= spare_y
    if not is_inside and not view.keeps_all:  # What was cut off must not come back.
        return None
    if view.flip:
        left = spare_x - left
    size = width, height
    if is_inside and not view.resizes and view.keeps_all:
        box = view.box[0] + left, view.box[1] + top, width, height
        return View(box=box, scaled=size, corner=(0, 0), size=size, flip=view.flip)
    corner = view.corner[0] + left, view.corner[1] + top
    return view._replace(corner=corner, size=size)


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
def _fold_resize(resize: Resize, view: View) -> View | None:
    if resize.size == view.size:
        return view
    return _resized(view, resize.size, resize.filter, resize.coarse)


def _resized(view: View, size: Size, filter: int, coarse: bool) -> View | None:
    # Resizing is not quite symmetric, so it does not commute with a flip.
    if view.flip or view.resizes or not view.keeps_all:
        return None
    return View(box=view.box, scaled=size, corner=(0, 0), size=size, filter=filter, coarse=coarse)


@dataclass(frozen=True)
class ResizeBox(Operation):
    """Unlike a crop and a resize, it may begin within a pixel, and blends in what lies outside."""

    kind = Kind.SPATIAL
    size: Size
    filter: int  # It is any but the nearest.
    corners: tuple[float, float, float, float]  # Each is a float32.

    def apply(self, image: Image.Image) -> Image.Image:
        return image.resize(self.size, self.filter, self.corners)

    def output_size(self, size: Size) -> Size:
        return self.size


@fold(ResizeBox)
def _fold_resize_box(resize: ResizeBox, view: View) -> View | None:
    resized = _resized(view, resize.size, resize.filter, coarse=False)
    if resized is None:
        return None

    def range_of(axis: int) -> tuple[float, float]:
        start = resize.corners[axis]
        end = resize.corners[axis + 2]
        is_whole = not start and end == view.size[axis]
        return (0, 0) if is_whole else (start, float(np.float32(end) - np.float32(start)))

    return resized._replace(ranges=(*range_of(0), *range_of(1)))


@dataclass(frozen=True)
class HorizontalFlip(Operation):
    kind = Kind.SPATIAL

    def apply(self, image: Image.Image) -> Image.Image:
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    apply_to_mask = apply


@fold(HorizontalFlip)
def _fold_flip(flip: HorizontalFlip, view: View) -> View:
    return view._replace(flip=not view.flip)
