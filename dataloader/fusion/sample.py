"""One PIL image into the array or the image that a transform returns, in one pass of the kernel."""

from typing import Any

from numpy.typing import NDArray
from PIL import Image

from dataloader.core.tally import image_counts
from dataloader.core.unsupported import Unsupported
from dataloader.fusion.lazy import files
from dataloader.fusion.lazy.image import lazy_image, pending_of
from dataloader.fusion.lazy.pending import Pending
from dataloader.fusion.slots import array_for_sample
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import Decoded
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.modes import grey_or_rgb
from dataloader.pixels.output import Output
from dataloader.pixels.pipeline import Pipeline
from dataloader.pixels.plan import Plan


class SampleRenderer:
    """Add operations to `plan`, and then render. A lazy image is decoded only under its crop."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self._start = None
        pending = pending_of(image)
        if pending is None:
            self.plan = Plan(image.size, image.mode)
        else:
            self._start, self.plan = pending.plan()

    def render(self, kernel: Kernel, output: Output) -> NDArray[Any]:
        kernel.check((self._start or self._image).size, self.plan)
        out = array_for_sample(output.shape(self.plan.size), output.dtype)

        def write(source: Decoded, plan: Plan) -> NDArray[Any] | None:
            return out if kernel.write(source, plan, output, out) else None

        if self._start is None:
            write(self._image, self.plan)
        else:
            self._start.run(self.plan, write)
        return out


def image_after(plan: Plan, image: Image.Image, kernel: Kernel) -> Image.Image:
    """The result has the same mode, and is lazy if the user's code may get such images."""
    if not plan.operations:
        return image
    mode = image.mode
    pending = pending_of(image)
    if pending is not None:
        for operation in plan.operations:
            pending = pending.then(operation)
        done = lazy_image(image, pending, mode)
    else:  # Someone may draw on this image later, so its pixels are used now.
        kernel.check(image.size, plan)
        pixels = kernel.run(image, plan)
        assert pixels is not None
        pending = Pending(pixels, pixels.size, pixels.mode, kernel)
        is_lazy = files.is_plugged_in() and files.pillow_differs() is None
        done = lazy_image(image, pending, mode) if is_lazy else image._new(pending.image(mode).im)
    if not all(operation.keeps_info for operation in plan.operations):
        done.info = {}
    return done


def transform_image(pipeline: Pipeline, image: Image.Image) -> tuple[NDArray[Any], Plan]:
    """Transform one image outside the tuned path, and also return what was done to it."""
    image = grey_or_rgb(image)
    kernel = choose_kernel()
    renderer = SampleRenderer(image)
    counts = image_counts()
    plan = renderer.plan
    pipeline.apply_fixed(plan)
    pipeline.apply_random(plan)
    counts.transformed += 1
    if not isinstance(kernel, Unsupported):
        counts.fused += 1
        return renderer.render(kernel, pipeline.output), plan
    counts.note(kernel.reason)
    for operation in plan.operations:
        image = operation.apply(image)
    return pipeline.output.convert(image), plan
