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
from dataloader.vision.decode import Pixels
from dataloader.vision.geometry import Size, View
from dataloader.vision.output import Output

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

    def picture(self, image: Image.Image | Pixels, view: View) -> Picture:
        """Takes L or RGB. The image must not change until the picture is rendered."""
        box, scaled, corner, flip = view
        size = image.size
        if max(*size, *scaled) > _MAX_SIDE:
            raise ValueError(f"a side of the image, or of its resized form, is over {_MAX_SIDE}")
        bands = 1 if image.mode == "L" else 4
        first = self.vertical_first(box[2:], scaled)
        return (_pixels(image), size, bands, box, scaled, corner, flip, first)

    def render(
        self, output: Output, pictures: Sequence[Picture], out: NDArray[Any], at: int
    ) -> None:
        """Write the pictures into the batch `out`, from slot `at` on, without the GIL."""
        from dataloader.vision import _kernel

        if _thread.workspace is None:
            _thread.workspace = _kernel.workspace()
        slots, stream = out[at : at + len(pictures)], out.nbytes >= _STREAM_FROM
        _kernel.render(_thread.workspace, _spec(output), tuple(pictures), slots, self.avx2, stream)


@functools.lru_cache(maxsize=32)
def _spec(output: Output) -> tuple[Any, ...]:
    depth = len(output.mean)
    levels = np.arange(256, dtype=np.uint8)[:, None].repeat(depth, axis=1)
    table = output.values(levels).T.tobytes()
    mean, std = (output.mean * 3)[:3], (output.std * 3)[:3]
    reverse = output.channels == "bgr"
    return (output.size, depth, int(output.filter), reverse, output.planar, table, mean, std)


def _pixels(image: Image.Image | Pixels) -> object:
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
        view = View((0, 0, width, height), scaled)
        for filter in map(Image.Resampling, range(4)):
            output = Output(scaled, filter, "rgb", (0,) * 3, (1,) * 3, np.dtype(np.uint8), False)
            out = np.empty((1, *output.shape), output.dtype)
            kernel.render(output, [kernel.picture(image, view)], out, 0)
            if not np.array_equal(out[0], output.render(image, view)):
                return False
    return True
