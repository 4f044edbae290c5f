"""The C kernel, which renders many images in one call and without the GIL.

A thread that has given the GIL up waits 5 ms for it if the training loop is busy in Python. So the
kernel takes all the pictures of a batch at once. An image from one of our readers is still encoded
then, and only the pixels that its first pass reads are decoded. A flaw in the file may therefore
show late. The kernel never judges one: it says which picture it stopped at, and Pillow is asked.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.extension import native
from dataloader.core.sizes import Size
from dataloader.core.steps import DECODE, FUSED, timed_as
from dataloader.pixels.effects import effects_for
from dataloader.pixels.images import Decoded, Pixels, as_image
from dataloader.pixels.ops import Effect, Operation
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from dataloader.pixels.view import View


class PassLayout(NamedTuple):
    """One pass over an image. The extension reads the fields in this order."""

    source_size: Size
    pixel_bytes: int
    view: View | bytes  # The form of `View.as_bytes` is quicker to read.
    effects: tuple[Effect, ...]
    size: Size


class Rendered(NamedTuple):
    pictures: int
    is_next_flawed: bool
    decoding_seconds: float


Picture = tuple[object, PassLayout]  # It begins with the image's memory.

PASS_ORDERS = range(3)  # `csrc/module.c` has these rules for the order of a resize's two passes.

# `stats()` calls the other effects by their own names.
_EFFECT_TITLES = {
    **dict.fromkeys(("convolve", "gaussian blur"), "GaussianBlur"),
    **dict.fromkeys(("nearest", "bilinear", "bicubic"), "affine warps"),
    "pick": "padding and turns",
}

_MAX_SIDE = 1 << 24
_STREAM_FROM = 4 << 20  # A batch this large would only push everything else out of the CPU cache.
# Pillow 11.2 can lend its pixels too, but never frees an image that it has lent.
_CAN_LEND = tuple(map(int, PIL.__version__.split(".")[:2])) >= (11, 3)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.workspace = native and native.workspace()


_thread = _Thread()


def take_seconds() -> dict[str, float]:
    """Say how long this thread has decoded, and run each effect, since the last call."""
    found: dict[str, float] = {}
    for name, seconds in native.take_seconds(_thread.workspace).items():
        step = DECODE if name == "decode" else f"fused {_EFFECT_TITLES.get(name, name)}"
        found[step] = found.get(step, 0.0) + seconds
    return found


@dataclass(frozen=True)
class Kernel:
    """Its methods return None if a lazily decoded image turns out to be flawed."""

    vector: int  # This is the place of its instruction set in `native.VECTORS`.
    pass_order: int

    def check(self, source_size: Size, plan: Plan) -> None:
        longest = max(source_size + plan.size + plan.view.scaled + plan.view.size)
        for view, _ in plan.earlier:
            longest = max(longest, *view.scaled, *view.size)
        if longest > _MAX_SIDE:
            raise ValueError(f"a side of the image, or of its resized form, is over {_MAX_SIDE}")

    def picture(self, image: Decoded, view: View, effects: Sequence[Effect] = ()) -> Picture:
        """Describe a pass over an L or RGB image, which must not change until it is rendered."""
        layout = PassLayout(
            source_size=image.size,
            pixel_bytes=_bands(image.mode),
            view=view,
            effects=tuple(effects),
            size=effects[-1].size if effects else view.size,
        )
        return _memory_of(image), layout

    def last_pass(self, image: Decoded, plan: Plan) -> Picture | None:
        """Run all but the plan's last pass, and describe that."""
        if not (plan.earlier or plan.effects):
            return self.picture(image, plan.view)
        for view, operations in plan.earlier:
            picture = self._describe(image, view, operations)
            if picture is None or (done := self._pixels(picture)) is None:
                return None
            image = done
        return self._describe(image, plan.view, plan.effects)

    def pixels(self, image: Decoded, view: View, effects: Sequence[Effect] = ()) -> Pixels | None:
        return self._pixels(self.picture(image, view, effects))

    def run(self, image: Decoded, plan: Plan) -> Pixels | None:
        picture = self.last_pass(image, plan)
        return None if picture is None else self._pixels(picture)

    def array(self, image: Image.Image, plan: Plan, output: Output) -> NDArray[Any]:
        self.check(image.size, plan)
        out = np.empty(output.shape(plan.size), output.dtype)
        self.write(image, plan, output, out)
        return out

    def write(self, image: Decoded, plan: Plan, output: Output, out: NDArray[Any]) -> bool:
        """Render one image, and say whether it was sound."""
        picture = self.last_pass(image, plan)
        if picture is None or not self.render(output, [picture], out[None], 0).pictures:
            return False
        output.overlay(out, plan)
        return True

    @timed_as(FUSED, take_seconds)
    def render(
        self, output: Output, pictures: Sequence[Picture], out: NDArray[Any], at: int
    ) -> Rendered:
        """Write the pictures into the batch `out`, from slot `at` on, for up to 0.1 seconds."""
        _, first_layout = pictures[0]
        done = native.render(
            _thread.workspace,
            self.vector,
            self.pass_order,
            output.for_kernel,
            first_layout.size,
            tuple(pictures),
            out[at : at + len(pictures)],
            out.nbytes >= _STREAM_FROM,
        )
        return Rendered._make(done)

    def _describe(self, image: Decoded, view: View, operations: list[Operation]) -> Picture | None:
        """Operations that the C code cannot do are done now, with all that comes before them."""
        size = view.size
        effects: list[Effect] = []
        for operation in operations:
            found = effects_for(operation, size, self)
            size = operation.output_size(size)
            if found is not None:
                effects += found
            elif (before := self.pixels(image, view, effects)) is None:
                return None
            else:
                image = operation.apply(as_image(before))
                view = View.whole(size)
                effects = []
        return self.picture(image, view, effects)

    @timed_as(FUSED, take_seconds)
    def _pixels(self, picture: Picture) -> Pixels | None:
        _, layout = picture
        data = native.pixels(_thread.workspace, self.vector, self.pass_order, layout.size, picture)
        if data is None:
            return None
        width, height = layout.size
        return Pixels(data, layout.size, "L" if len(data) == width * height else "RGB")


def layout_of(size: Size, plan: Plan) -> PassLayout:
    """Describe a plan that is just a view of an image of this size."""
    return PassLayout(
        source_size=size,
        pixel_bytes=_bands(plan.mode),
        view=plan.view.as_bytes(),
        effects=(),
        size=plan.size,
    )


def with_image(layout: PassLayout, image: Decoded) -> Picture:
    """Apply a layout to another image of the same size."""
    return _memory_of(image), layout._replace(pixel_bytes=_bands(image.mode))


def _bands(mode: str) -> int:
    return 1 if mode == "L" else 4


def _memory_of(image: Decoded) -> object:
    """Return the pixels as Pillow stores them, borrowed if it can lend them and copied if not."""
    if isinstance(image, Pixels):
        return image.data
    # A read-only image maps foreign memory, which Pillow's export cannot handle.
    if _CAN_LEND and not image.readonly and Image.core.get_alignment() == 1:  # type: ignore[attr-defined]
        try:
            return image.__arrow_c_array__()[1]
        except ValueError:
            pass  # A large image lies in several blocks.
    return image.tobytes("raw", "L" if image.mode == "L" else "RGBX")
