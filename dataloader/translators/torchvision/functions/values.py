"""torchvision's `normalize` in one pass, straight to the sample's slot in the batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from dataloader.core.extension import native
from dataloader.core.memory import memory_at
from dataloader.core.steps import FUSED, timed_as
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy.pending import note_gain
from dataloader.fusion.slots import array_for_sample
from dataloader.pixels.choosing import find_kernel
from dataloader.translators.torchvision.functions.layouts import (
    Layout,
    are_same,
    is_large_image,
    layout_of,
)

Original = Callable[..., torch.Tensor]

_LEAST = 2.0**-24
_MOST = 2.0**24
_FLOAT = np.dtype(np.float32)


def normalize_v1(original: Original, tensor: Any, mean: Any, std: Any, inplace: Any) -> Any:
    return _normalize(original, tensor, mean, std, inplace)


def normalize_v2(original: Original, image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    return _normalize(original, image, mean, std, inplace)


@timed_as(FUSED)
def _normalize(original: Original, image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    if inplace is not False or not is_large_image(image, torch.float32):
        return None
    layout = layout_of(image)
    if layout is None or not layout.is_dense or isinstance(find_kernel(), Unsupported):
        return None
    if image.data_ptr() % _FLOAT.itemsize:
        return None
    means = _per_channel(mean, layout.depth)
    stds = _per_channel(std, layout.depth)
    if means is None or stds is None or not all(stds):
        return None
    result = _find_layout(original.__name__, layout, original=original)
    if isinstance(result, Unsupported):
        return None
    note_gain((image.shape[-1], image.shape[-2]))
    return _compute(image, means, stds, result)


def _per_channel(given: Any, depth: int) -> Sequence[float] | None:
    """Return three numbers, even for grey. Any that a float32 may not hold is left to torch."""
    if type(given) not in (list, tuple) or len(given) not in (1, depth):
        return None
    if not all(type(each) in (int, float) for each in given):
        return None
    is_usual = all(each == 0 or _LEAST < abs(each) < _MOST for each in given)
    return given * (3 // len(given)) if is_usual else None


def _compute(image: torch.Tensor, means: Any, stds: Any, layout: Layout) -> torch.Tensor:
    count, _, height, width = (1, *image.shape)[-4:]
    memory = array_for_sample(layout.memory_shape(width, height, count), _FLOAT)
    plane = height * width if layout.planar else 1
    native.normalize(memory_at(image.data_ptr(), image.nbytes), plane, means, stds, memory)
    return layout.tensor(memory, width, height)


@Trial
def _find_layout(name: str, layout: Layout, original: Original) -> Layout | Unsupported:
    """Return that of the result."""
    levels = layout.noise(21, 13)
    image = torch.empty_strided(levels.shape, levels.stride()).copy_(levels / 255)
    means = [0.485, 0.456, 0.406][: layout.depth]
    stds = [0.229, 0.224, 0.225][: layout.depth]
    expected = original(image, means, stds, False)
    found = layout_of(expected)
    if found is None or not found.is_dense or (found.planar != layout.planar and found.depth > 1):
        return Unsupported(f"{name} lays its result out in another way")
    ours = _compute(image, (means * 3)[:3], (stds * 3)[:3], found)
    return found if are_same(ours, expected) else Unsupported(f"{name} gives other values")
