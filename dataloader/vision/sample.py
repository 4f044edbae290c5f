"""One PIL image into the array or the image that a transform returns, in one pass of the kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.sampling.context import current
from dataloader.vision.kernel import Kernel, Output
from dataloader.vision.lazy import files
from dataloader.vision.lazy.image import lazy_image, pending_of
from dataloader.vision.lazy.pending import Pending
from dataloader.vision.plan import Plan


class SampleRenderer:
    """Add operations to `plan`, and then render. A lazy image is decoded only under its crop."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self._start = image, None
        if (pending := pending_of(image)) is None:
            self.plan = Plan(image.size, image.mode)
        else:
            self._start, self.plan = pending.plan()

    def render(self, kernel: Kernel, output: Output) -> NDArray[Any]:
        start, plan, context = self._start, self.plan, current.context
        source = self._image if start is None else start.source()
        kernel.check(source, plan)
        if context is None or context.slots is None:
            out = np.empty(output.shape(plan.size), output.dtype)
        else:
            out = context.slots.take(context.offset, output.shape(plan.size), output.dtype)
        if not kernel.write(source, plan, output, out):
            assert start is not None
            kernel.write(start.compute(), plan, output, out)
        return out


def image_after(plan: Plan, image: Image.Image, kernel: Kernel) -> Image.Image:
    """Apply a plan to an RGB image. The result is lazy if the user's code may get such images."""
    if not plan.operations:
        return image
    if (pending := pending_of(image)) is not None:
        for operation in plan.operations:
            pending = pending.then(operation)
        done = lazy_image(image, pending, "RGB")
    else:  # Someone may draw on this image later, so its pixels are used now.
        kernel.check(image, plan)
        pixels = kernel.run(image, plan)
        assert pixels is not None
        pending = Pending(pixels, pixels.size, pixels.mode, kernel)
        is_lazy = files.is_plugged_in and files.pillow_differs() is None
        done = lazy_image(image, pending, "RGB") if is_lazy else image._new(pending.image("RGB").im)
    if not all(operation.keeps_info for operation in plan.operations):
        done.info = {}
    return done
