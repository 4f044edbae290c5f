"""torchvision's resize, slow colour steps and mirrored padding on uint8 tensors.

Its flips, crops, constant padding, brightness and contrast are as quick in torch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dataloader.core.steps import FUSED, timed_as
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy import calls
from dataloader.fusion.lazy.pending import note_gain
from dataloader.pixels.arrays import ImageStack
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.ops import Operation
from dataloader.pixels.ops.geometry import Resize
from dataloader.pixels.ops.warps import Pad
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import stock
from dataloader.translators.torchvision.functions.layouts import (
    Layout,
    are_same,
    is_large_image,
    layout_of,
)
from dataloader.translators.torchvision.functions.on_images import PAD_MODES, is_number
from dataloader.translators.torchvision.functions.tensor_colour import (
    HueV1,
    HueV2,
    SaturationV1,
    SaturationV2,
    TensorColour,
)

Original = Callable[..., torch.Tensor]
# Each has the original's arguments after the image, and the operation that they stand for.
Cases = Callable[[], list[tuple[tuple[Any, ...], Operation]]]

_TRIAL_SIZE = (45, 38)
_TRIAL_RESIZES = ((23, 17), (61, 19), (45, 50))


def resize(
    original: Original, image: Any, size: Any, interpolation: Any, max_size: Any, antialias: Any
) -> Any:
    if antialias is not True or not is_large_image(image, torch.uint8):
        return None
    try:
        filter = stock.filter_of(interpolation)
        find_size = original.__globals__["_compute_resized_output_size"]
        height, width = find_size(tuple(image.shape[-2:]), size=size, max_size=max_size)
    except Exception:  # The original raises its own error.
        return None
    is_usual = type(width) is type(height) is int and min(width, height) > 1
    if not (filter and is_usual and calls.is_modest(width, height)):
        return None
    if (height, width) == image.shape[-2:]:
        return None

    def cases() -> list[Any]:
        sizes = _TRIAL_RESIZES
        return [
            (([h, w], interpolation, None, True), Resize((w, h), filter, True)) for w, h in sizes
        ]

    way = type(interpolation).__name__, str(interpolation)
    return _apply(original, way, cases, image, Resize((width, height), filter, coarse=True))


def pad(original: Original, image: Any, torch_padding: Any, fill: Any, padding_mode: Any) -> Any:
    if padding_mode not in PAD_MODES or not is_large_image(image, torch.uint8):
        return None
    if type(torch_padding) is not list or list(map(type, torch_padding)) != [int] * 4:
        return None
    if min(torch_padding) < 0 or max(torch_padding) >= min(image.shape[-2:]):
        return None

    def padding(left: int, right: int, top: int, bottom: int) -> Pad:
        return Pad((left, top, right, bottom), padding_mode)

    def cases() -> list[Any]:
        return [(([1, 2, 3, 4], 0, padding_mode), padding(1, 2, 3, 4))]

    return _apply(original, padding_mode, cases, image, padding(*torch_padding))


def adjust_hue_v1(original: Original, img: Any, hue_factor: Any) -> Any:
    return _adjust(original, HueV1, img, hue_factor)


def adjust_hue_v2(original: Original, image: Any, hue_factor: Any) -> Any:
    return _adjust(original, HueV2, image, hue_factor)


def adjust_saturation_v1(original: Original, img: Any, saturation_factor: Any) -> Any:
    return _adjust(original, SaturationV1, img, saturation_factor)


def adjust_saturation_v2(original: Original, image: Any, saturation_factor: Any) -> Any:
    if _try_multiply_add() is not None:
        return None
    return _adjust(original, SaturationV2, image, saturation_factor)


def _adjust(original: Original, kind: type[TensorColour], image: Any, factor: Any) -> Any:
    if not is_number(factor, *kind.bounds) or not is_large_image(image, torch.uint8):
        return None
    if image.shape[-3] != 3:
        return None

    def cases() -> list[Any]:
        return [((each,), kind(each)) for each in kind.trial_factors]

    return _apply(original, kind.__name__, cases, image, kind(float(factor)))


@timed_as(FUSED)
def _apply(
    original: Original, way: Any, cases: Cases, image: torch.Tensor, operation: Operation
) -> Any:
    kernel = find_kernel()
    layout = layout_of(image)
    if layout is None or isinstance(kernel, Unsupported) or not calls.is_modest(*image.shape[-2:]):
        return None
    result = _find_layout(original.__name__, way, layout, kernel, original=original, cases=cases)
    if isinstance(result, Unsupported):
        return None
    note_gain((image.shape[-1], image.shape[-2]))
    return _render(image, operation, result, kernel)


def _render(
    image: torch.Tensor, operation: Operation, layout: Layout, kernel: Kernel
) -> torch.Tensor:
    count, depth, height, width = (1, *image.shape)[-4:]
    step, plane, down, across = (0, *image.stride())[-4:]
    stack = ImageStack(
        image, image.data_ptr(), (count, height, width, depth), (step, down, across, plane)
    )
    plan = Plan((width, height), "L" if depth == 1 else "RGB")
    plan.add(operation)
    memory = np.empty(layout.memory_shape(*plan.size, count), np.uint8)
    output = Output.of_bytes(depth, layout.planar)
    for number in range(count):
        (pixels,) = stack.pixels([number])
        kernel.write(pixels, plan, output, memory[number])
    return layout.tensor(memory, *plan.size)


@Trial
def _find_layout(
    name: str, way: Any, layout: Layout, kernel: Kernel, original: Original, cases: Cases
) -> Layout | Unsupported:
    """Return that of the result."""
    image = layout.noise(*_TRIAL_SIZE)
    found = None
    for arguments, operation in cases():
        expected = original(image, *arguments)
        found = found or layout_of(expected)
        ours = _render(image, operation, found, kernel) if found and found.is_dense else None
        if ours is None or not are_same(ours, expected):
            return Unsupported(f"{name} gives other results on a trial tensor")
    assert found is not None
    return found


@Trial
def _try_multiply_add() -> Unsupported | None:
    """All of torch's loops have to round once. Few levels would show one that rounds twice."""
    numbers = torch.from_numpy(
        np.random.default_rng(0).uniform(1, 2, (2, 3, 9, 21)).astype(np.float32)
    )
    for first, second in (
        numbers,
        (numbers[0], numbers[1, :1]),
        numbers[..., ::3],
        numbers[..., :5],
    ):
        share = float(np.float32(0.587))
        expected = (first.double() + second.double() * share).float()
        if not torch.equal(first.add(second, alpha=share), expected):
            return Unsupported("torch multiplies and adds with two roundings")
    return None
