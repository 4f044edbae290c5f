"""How an image lies in a tensor's memory.

The order in memory decides how later sums round, so a stand-in has to give the original's. That
follows from the order of the input, in ways that differ between releases. So a trial is made for
each layout that comes, and finds the layout of the result.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dataloader.pixels.images import LARGE_PIXELS

_GAP = 3  # A trial's tensor leaves this many pixels out, wherever its layout has gaps.


class Batch(IntEnum):
    """What a tensor has before its channels."""

    NOTHING = auto()
    ONE = auto()
    ONE_UNSQUEEZED = auto()  # With the channels last, the stride of this axis is a short one.
    SEVERAL = auto()


class Layout(NamedTuple):
    depth: int
    planar: bool
    batch: Batch = Batch.NOTHING
    is_narrowed: bool = False  # If so, it is a view of a wider image, and next of a higher one.
    is_shortened: bool = False

    def shape(self, width: int, height: int, count: int = 2) -> tuple[int, ...]:
        if self.batch is Batch.NOTHING:
            return self.depth, height, width
        return count if self.batch is Batch.SEVERAL else 1, self.depth, height, width

    def strides(self, width: int, height: int) -> tuple[int, ...]:
        width += _GAP * self.is_narrowed
        height += _GAP * self.is_shortened
        inner = (height * width, width, 1) if self.planar else (1, width * self.depth, self.depth)
        if self.batch is Batch.NOTHING:
            return inner
        is_short = self.batch is Batch.ONE_UNSQUEEZED
        return self.depth * (1 if is_short else height * width), *inner

    @property
    def is_dense(self) -> bool:
        return not (self.is_narrowed or self.is_shortened)

    def noise(self, width: int, height: int) -> torch.Tensor:
        count = 2 * self.depth * (width + _GAP) * (height + _GAP)
        levels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, count, np.uint8))
        return levels.as_strided(self.shape(width, height), self.strides(width, height))

    def memory_shape(self, width: int, height: int, count: int) -> tuple[int, ...]:
        """This is that of `count` images as the kernel writes them."""
        return (
            (count, self.depth, height, width)
            if self.planar
            else (count, height, width, self.depth)
        )

    def tensor(self, memory: NDArray[Any], width: int, height: int) -> torch.Tensor:
        strides = [stride * memory.itemsize for stride in self.strides(width, height)]
        shape = self.shape(width, height, len(memory))
        return torch.from_numpy(np.ndarray(shape, memory.dtype, memory, strides=strides))


def layout_of(tensor: torch.Tensor) -> Layout | None:
    """Return None unless it holds whole or cropped images with 1 or 3 channels."""
    if tensor.ndim not in (3, 4):
        return None
    *before, depth, height, width = tensor.shape
    *outer, plane, down, across = tensor.stride()
    planar = plane != 1
    pixel = 1 if planar else depth
    if depth not in (1, 3) or min(height, width) < 2 or across != pixel or down < width * pixel:
        return None
    whole = plane * depth if planar else down * height
    if planar and plane < down * height:
        return None
    batch = _batch_of(before, outer, whole, None if planar else depth)
    if batch is None:
        return None
    is_shortened = plane > down * height if planar else bool(outer) and outer[0] > whole
    return Layout(depth, planar, batch, down > width * pixel, is_shortened)


def _batch_of(
    counts: Sequence[int], strides: Sequence[int], whole: int, unsqueezed: int | None
) -> Batch | None:
    if not counts:
        return Batch.NOTHING
    if counts[0] == 1 and strides[0] == unsqueezed:
        return Batch.ONE_UNSQUEEZED
    is_usual = strides[0] == whole if unsqueezed is None else strides[0] >= whole
    if not is_usual or not counts[0]:
        return None
    return Batch.ONE if counts[0] == 1 else Batch.SEVERAL


def is_unwatched() -> bool:
    """Whether torch's calls have their usual meaning, and nothing records or redirects them."""
    has_modes = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    is_recorded = torch._C._is_tracing() or torch._C._are_functorch_transforms_active()
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return (
        not (has_modes or is_recorded or has_tangents)
        and torch.get_default_dtype() == torch.float32
    )


def is_large_image(tensor: Any, dtype: torch.dtype) -> bool:
    if type(tensor) is not torch.Tensor or torch._C._is_tracing() or tensor.is_nested:
        return False
    shape = tensor.shape
    if len(shape) < 3 or shape[-1] * shape[-2] < LARGE_PIXELS or tensor.dtype != dtype:
        return False
    is_plain = tensor.is_cpu and tensor.layout is torch.strided
    return is_plain and not (tensor.requires_grad or tensor.is_neg()) and is_unwatched()


def are_same(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs) or ours.dtype != theirs.dtype:
        return False
    return bool(ours.stride() == theirs.stride() and torch.equal(ours, theirs))
