"""From a PIL image or an array to a tensor, in one pass of the kernel.

The original converts an image of the 256 levels, which gives the table and the layout.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from PIL import Image

from dataloader.core.steps import FUSED, timed_as
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy.pending import note_gain
from dataloader.fusion.sample import SampleRenderer
from dataloader.fusion.slots import array_for_sample
from dataloader.pixels.arrays import ImageStack
from dataloader.pixels.choosing import find_kernel
from dataloader.pixels.images import LARGE_PIXELS, LAZY_CLASS
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision.functions.layouts import are_same, is_unwatched, layout_of
from dataloader.translators.torchvision.functions.on_images import is_large_pil, stays_as_it_is
from dataloader.translators.torchvision.trials import noise

Convert = Callable[[Any], torch.Tensor]


def to_tensor(original: Convert, pic: Any) -> Any:
    if type(pic) is np.ndarray:
        return _convert_array(original, pic) if pic.size >= 3 * LARGE_PIXELS else None
    return convert_image("to_tensor", original, pic)


def pil_to_tensor(original: Convert, pic: Any) -> Any:
    if not is_large_pil(pic):
        return None
    # It only copies, so a small image that has its pixels is quicker as written.
    if LAZY_CLASS not in vars(pic) and pic.width * pic.height <= 4 * LARGE_PIXELS:
        return None
    return convert_image("pil_to_tensor", original, pic)


@timed_as(FUSED)
def convert_image(key: Hashable, convert: Convert, image: Any) -> torch.Tensor | None:
    if not is_large_pil(image) or not is_unwatched():
        return None
    kernel = find_kernel()
    if isinstance(kernel, Unsupported):
        return None
    output = _find_output(key, image.mode, kernel, convert=convert)
    if isinstance(output, Unsupported) or not stays_as_it_is(image):
        return None
    note_gain(image.size)
    return _as_tensor(SampleRenderer(image).render(kernel, output), output)


@timed_as(FUSED)
def _convert_array(convert: Convert, array: Any) -> torch.Tensor | None:
    """torch warns of a read-only array, and for one channel the strides follow the array's."""
    kernel = find_kernel()
    is_usual = array.ndim == 3 and array.shape[2] == 3 and array.flags.writeable
    stack = ImageStack.of(array[None]) if is_usual else None
    if stack is None or isinstance(kernel, Unsupported):
        return None
    if min(array.shape) < 2 or not is_unwatched():
        return None
    output = _find_output("array", "RGB", kernel, convert=lambda image: convert(np.array(image)))
    if isinstance(output, Unsupported):
        return None
    (pixels,) = stack.pixels([0])
    note_gain(pixels.size)
    out = array_for_sample(output.shape(pixels.size), output.dtype)
    kernel.write(pixels, Plan(pixels.size, pixels.mode), output, out)
    return _as_tensor(out, output)


def _as_tensor(array: Any, output: Output) -> torch.Tensor:
    return torch.from_numpy(array if output.planar else array.transpose(2, 0, 1))


@Trial
def _find_output(
    key: Hashable, mode: str, kernel: Kernel, convert: Convert
) -> Output | Unsupported:
    levels = convert(Image.frombytes("L", (256, 2), bytes(range(256)) * 2).convert(mode))
    layout = layout_of(levels)
    if layout is not None and layout.depth >= len(mode):
        table = levels[:, 0].numpy()
        depth = layout.depth
        output = Output(table.tobytes(), table.dtype, (0.0,) * depth, (1.0,) * depth, layout.planar)
        image = noise((21, 13), mode)
        ours = _as_tensor(kernel.array(image, Plan(image.size, mode), output), output)
        if are_same(ours, convert(image)):
            return output
    return Unsupported(f"{key} gives other values than a table")
