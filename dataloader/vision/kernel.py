"""Driving the C extension, and deciding whether it may be used."""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from dataloader.core.options import check_choice
from dataloader.vision.decode import Pixels, Source, as_image, grey_or_rgb
from dataloader.vision.geometry import Size
from dataloader.vision.output import Output
from dataloader.vision.plan import Pipeline, Plan, View

Picture = tuple[Any, ...]  # an image and a view of it, as the extension reads them
PassOrder = Callable[[Size, Size], bool]

# Rounding between the passes makes their order matter. These say, for the Pillow releases
# known to differ, whether the vertical pass comes first.
PASS_ORDERS: tuple[PassOrder, ...] = (
    lambda old, new: old[1] > new[1] and old[1] - new[1] > 2 * (old[0] - new[0]),  # 13
    lambda old, new: old[1] > new[1] and old[1] > 100 * old[0],  # late 12
    lambda old, new: False,
)

# Shapes on both sides of each rule's border.
_PROBES = (
    ((25, 30), (20, 20)),
    ((25, 31), (20, 20)),
    ((9, 21), (33, 20)),
    ((9, 19), (33, 20)),
    ((3, 300), (9, 120)),
    ((3, 301), (9, 120)),
)

_MAX_SIDE = 1 << 24
_STREAM_FROM = 4 << 20  # a batch this large would only push everything else out of the cache


class _Thread(threading.local):
    workspace: object = None


_thread = _Thread()


@dataclass(frozen=True)
class Kernel:
    avx2: bool
    vertical_first: PassOrder

    @property
    def name(self) -> str:
        return "C kernel, AVX2" if self.avx2 else "C kernel, portable"

    def check(self, source: Source, plan: Plan) -> None:
        longest = max(source.size)
        for stage in (*plan.earlier, plan.view):
            if isinstance(stage, View):
                longest = max(longest, *stage.scaled, *stage.size)
        if longest > _MAX_SIDE:
            raise ValueError(f"a side of the image, or of its resized form, is over {_MAX_SIDE}")

    def picture(self, source: Source, view: View) -> Picture:
        """Takes L or RGB. The image must not change until the picture is rendered."""
        first = not view.coarse and self.vertical_first(view.box[2:], view.scaled)
        return (_pixels(source), source.size, 1 if source.mode == "L" else 4, view, first)

    def last_pass(self, source: Source, plan: Plan) -> Picture | None:
        """Carry out all but a plan's last view. Here and below, None means a flawed source."""
        for stage in plan.earlier:
            done = (
                self.pixels(source, stage) if isinstance(stage, View) else stage(as_image(source))
            )
            if done is None:
                return None
            source = done
        return self.picture(source, plan.view)

    def pixels(self, source: Source, view: View) -> Pixels | None:
        return self._pixels(self.picture(source, view))

    def carry_out(self, source: Source, plan: Plan) -> Pixels | None:
        picture = self.last_pass(source, plan)
        return None if picture is None else self._pixels(picture)

    def array(self, image: Image.Image, plan: Plan, output: Output) -> NDArray[Any]:
        self.check(image, plan)
        out, picture = np.empty(output.shape(plan.size), output.dtype), self.last_pass(image, plan)
        assert picture is not None
        self.render(output, [picture], out[None], 0)
        return out

    def render(
        self, output: Output, pictures: Sequence[Picture], out: NDArray[Any], at: int
    ) -> tuple[int, float]:
        """Write the pictures into the batch `out`, from slot `at` on, without the GIL.

        Returns how many came before the first flawed one, and the seconds that sources took.
        """
        from dataloader.vision import _kernel

        slots, stream = out[at : at + len(pictures)], out.nbytes >= _STREAM_FROM
        size = pictures[0][3].size
        return _kernel.render(
            _workspace(), self.avx2, _spec(output), size, tuple(pictures), slots, stream
        )

    def _pixels(self, picture: Picture) -> Pixels | None:
        from dataloader.vision import _kernel

        _, _, bands, view, _ = picture
        data = _kernel.pixels(_workspace(), self.avx2, view.size, picture)
        return None if data is None else Pixels(data, view.size, "L" if bands == 1 else "RGB")


def _workspace() -> object:
    from dataloader.vision import _kernel

    if _thread.workspace is None:
        _thread.workspace = _kernel.workspace()
    return _thread.workspace


def _spec(output: Output) -> tuple[Any, ...]:
    mean, std = (output.mean * 3)[:3], (output.std * 3)[:3]
    return (len(output.mean), output.bgr, output.planar, output.table, mean, std)


def _pixels(image: Source) -> object:
    """The pixels as Pillow stores them, borrowed if it can lend them and copied if not."""
    if isinstance(image, Pixels):
        return image.data
    # A read-only image maps foreign memory, which Pillow's export cannot handle.
    if _CAN_LEND and not image.readonly and Image.core.get_alignment() == 1:  # type: ignore[attr-defined]
        try:
            return image.__arrow_c_array__()[1]
        except ValueError:
            pass  # a large image lies in several blocks
    return image.tobytes("raw", "L" if image.mode == "L" else "RGBX")


# 11.2 has the export too, but never frees an image that it has lent.
_CAN_LEND = tuple(map(int, PIL.__version__.split(".")[:2])) >= (11, 3)


def choose_kernel() -> Kernel | str:
    """The kernel to use, or the reason why Pillow and NumPy do its work."""
    return _choose(os.environ.get("DATALOADER_KERNEL") or "auto")


@functools.cache
def _choose(wish: str) -> Kernel | str:
    check_choice("DATALOADER_KERNEL", wish, ("auto", "portable", "pillow"))
    if wish == "pillow":
        return "DATALOADER_KERNEL is set to pillow"
    try:
        from dataloader.vision import _kernel
    except ImportError:
        reason = "the C extension is missing; install a C compiler and reinstall dataloader"
    else:
        for order in PASS_ORDERS:
            kernel = Kernel(wish == "auto" and _kernel.has_avx2(), order)
            if _agrees_with_pillow(kernel):
                return kernel
        reason = f"Pillow {PIL.__version__} resizes differently from the C kernel"
    warnings.warn(f"Images take the slower Pillow and NumPy path: {reason}.", stacklevel=1)
    return reason


def _agrees_with_pillow(kernel: Kernel) -> bool:
    """A few small resizes, so that an unknown Pillow costs speed rather than wrong pixels."""
    noise = np.random.default_rng(0)
    for (width, height), scaled in _PROBES:
        image = Image.frombytes("RGB", (width, height), noise.bytes(width * height * 3))
        for filter in range(4):
            view = View((0, 0, width, height), scaled, (0, 0), scaled, False, filter)
            pixels = kernel.pixels(image, view)
            if pixels is None or as_image(pixels).tobytes() != view.apply(image).tobytes():
                return False
    return True


def render(pipeline: Pipeline, image: Image.Image) -> tuple[NDArray[Any], Plan]:
    """One image outside the tuned path, and what was done to it."""
    image, kernel = grey_or_rgb(image), choose_kernel()
    plan = Plan(image.size, image.mode)
    pipeline.prepare(plan)
    pipeline.vary(plan)
    if isinstance(kernel, str):
        return pipeline.output.convert(plan.apply(image)), plan
    return kernel.array(image, plan, pipeline.output), plan
