"""torchvision's `normalize`, with torch's own subtraction and division.

The result goes straight to the sample's slot in the batch. With the channels last, torch would take
three values at a time, so each row is given to it as one long vector.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dataloader.core.steps import FUSED, timed_as
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy.pending import note_gain
from dataloader.translators.torchvision.functions.layouts import (
    Layout,
    are_same,
    is_large_image,
    layout_of,
)

Original = Callable[..., torch.Tensor]


def normalize_v1(original: Original, tensor: Any, mean: Any, std: Any, inplace: Any) -> Any:
    return _normalize(original, tensor, mean, std, inplace)


def normalize_v2(original: Original, image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    return _normalize(original, image, mean, std, inplace)


@timed_as(FUSED)
def _normalize(original: Original, image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    if inplace is not False or not is_large_image(image, torch.float32):
        return None
    layout = layout_of(image)
    if layout is None or not layout.is_dense:
        return None
    means = _per_channel(mean, layout.depth)
    stds = _per_channel(std, layout.depth)
    if means is None or stds is None or not stds.all():
        return None
    result = _find_layout(original.__name__, layout, original=original)
    if isinstance(result, Unsupported):
        return None
    note_gain((image.shape[-1], image.shape[-2]))
    return _compute(image, means, stds, result)


def _per_channel(given: Any, depth: int) -> NDArray[np.float32] | None:
    if type(given) not in (list, tuple) or len(given) not in (1, depth):
        return None
    if not all(type(each) in (int, float) and abs(each) < 1 << 24 for each in given):
        return None
    return np.array(given * (depth // len(given)), np.float32)


def _compute(image: torch.Tensor, means: Any, stds: Any, layout: Layout) -> torch.Tensor:
    *before, _, height, width = image.shape
    made, memory = layout.empty(width, height, before[0] if before else 1, np.float32)
    if layout.planar:
        source = image.view(memory.shape)
        operands = [each.reshape(-1, 1, 1) for each in (means, stds)]
    else:
        source = image.movedim(-3, -1).view(*memory.shape[:2], -1)
        operands = [np.tile(each, width) for each in (means, stds)]
    out = torch.from_numpy(memory.reshape(source.shape))
    mean, std = map(torch.from_numpy, operands)
    torch.sub(source, mean, out=out).div_(std)
    return made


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
    ours = _compute(image, np.array(means, np.float32), np.array(stds, np.float32), found)
    return found if are_same(ours, expected) else Unsupported(f"{name} gives other values")
