"""One PIL image into the array that a transform returns, in one pass of the kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.sampling.context import current
from dataloader.vision.kernel import Kernel, Output, Plan
from dataloader.vision.lazy.image import pending_of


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
            out = np.empty(plan.shape(output), output.dtype)
        else:
            out = context.slots.take(context.offset, plan.shape(output), output.dtype)
        if not kernel.write(source, plan, output, out):
            assert start is not None
            kernel.write(start.compute(), plan, output, out)
        return out
