"""torchvision's colour steps and padding on PIL images, as one operation each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy.pending import note_gain
from dataloader.fusion.sample import image_after
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import LARGE_PIXELS, require_sound
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.ops import Operation, colour
from dataloader.pixels.ops.filters import Sharpness
from dataloader.pixels.ops.warps import Pad
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision.trials import require_operations

Original = Callable[..., Image.Image]
# This makes the operation for the arguments after the image.
Describe = Callable[..., Operation]

PAD_MODES = ("edge", "reflect", "symmetric")
_TRIAL_FACTOR = 1.3
_MOST_PADDING = 1 << 12


def adjust_brightness(original: Original, img: Any, brightness_factor: Any) -> Any:
    return _enhance(original, colour.Brightness, img, brightness_factor)


def adjust_contrast(original: Original, img: Any, contrast_factor: Any) -> Any:
    return _enhance(original, colour.Contrast, img, contrast_factor)


def adjust_saturation(original: Original, img: Any, saturation_factor: Any) -> Any:
    return _enhance(original, colour.Saturation, img, saturation_factor)


def adjust_sharpness(original: Original, img: Any, sharpness_factor: Any) -> Any:
    return _enhance(original, Sharpness, img, sharpness_factor)


def adjust_hue(original: Original, img: Any, hue_factor: Any) -> Any:
    if not is_number(hue_factor, -0.5, 0.5) or getattr(img, "mode", None) != "RGB":
        return None
    return _apply(original, _hue, img, (hue_factor,), trial=(-0.21,))


def autocontrast(original: Original, img: Any) -> Any:
    return _apply(original, colour.Autocontrast, img, (), trial=())


def equalize(original: Original, img: Any) -> Any:
    return _apply(original, colour.Equalize, img, (), trial=())


def to_grayscale(original: Original, img: Any, num_output_channels: Any) -> Any:
    """For one channel it only calls `convert`."""
    is_usual = type(num_output_channels) is int and num_output_channels == 3
    if not is_usual or getattr(img, "mode", None) != "RGB":
        return None
    return _apply(original, _grey, img, (3,), trial=(3,))


def pad(original: Original, img: Any, padding: Any, fill: Any, padding_mode: Any) -> Any:
    """Constant padding is a paste onto a new image, which a lazy image records."""
    if type(padding_mode) is not str or padding_mode not in PAD_MODES:
        return None
    sides = list(padding) if type(padding) in (list, tuple) else [padding]
    if len(sides) not in (1, 2, 4) or not (fill is None or type(fill) in (int, float, list, tuple)):
        return None
    if not all(type(side) is int and 0 <= side <= _MOST_PADDING for side in sides):
        return None
    arguments = sides * (4 // len(sides)), 0, padding_mode
    return _apply(original, _padding, img, arguments, trial=((1, 2, 3, 4), 0, padding_mode))


def permute_channels(original: Original, image: Any, permutation: Any) -> Any:
    is_tensor = type(permutation) is torch.Tensor and permutation.dtype == torch.int64
    order = permutation.tolist() if is_tensor else permutation
    if type(order) is not list or list(map(type, order)) != [int] * 3:
        return None
    if not {0, 1, 2}.issuperset(order) or getattr(image, "mode", None) != "RGB":
        return None
    return _apply(original, colour.ReorderBands, image, (tuple(order),), trial=((1, 2, 0),))


def is_number(value: Any, least: float, most: float) -> bool:
    return type(value) in (int, float, np.float64) and least <= value <= most


def is_large_pil(image: Any) -> bool:
    if not isinstance(image, Image.Image) or not type(image).__module__.startswith("PIL."):
        return False
    is_large = image.width * image.height >= LARGE_PIXELS and min(image.size) > 1
    return is_large and image.mode in ("L", "RGB")


def stays_as_it_is(image: Image.Image) -> bool:
    """Load a file, and say whether that has left its mode and size. Some plugins change those."""
    before = image.mode, image.size
    require_sound(image)
    return (image.mode, image.size) == before


def _hue(factor: float) -> Operation:
    return colour.Hue(int(factor * 255))


def _grey(channels: int) -> Operation:
    return colour.Grayscale(keeps_info=False)


def _padding(margins: Any, fill: Any, mode: str) -> Operation:
    return Pad(tuple(margins), mode)


def _enhance(original: Original, describe: Describe, image: Any, factor: Any) -> Any:
    if not is_number(factor, 0, colour.LARGEST_FACTOR):
        return None
    return _apply(original, describe, image, (float(factor),), trial=(_TRIAL_FACTOR,))


def _apply(
    original: Original, describe: Describe, image: Any, arguments: Any, trial: tuple[Any, ...]
) -> Image.Image | None:
    if not is_large_pil(image) or isinstance(kernel := find_kernel(), Unsupported):
        return None
    refusal = _try(original.__name__, image.mode, trial, kernel, call=original, describe=describe)
    if refusal is not None or not stays_as_it_is(image) or "transparency" in image.info:
        return None
    plan = Plan(image.size, image.mode)
    plan.add(describe(*arguments))
    note_gain(image.size)
    return image_after(plan, image, kernel)


@Trial
def _try(
    name: str, mode: str, arguments: Any, kernel: Kernel, call: Original, describe: Describe
) -> None:
    require_operations(
        (name, arguments),
        lambda image: call(image, *arguments),
        lambda _: [describe(*arguments)],
        mode,
    )
