"""Deciding which parts of the C code may be used, by comparing them with the installed Pillow.

An unknown release of Pillow thus costs speed, and never gives wrong pixels.
"""

import functools
import io
import os
import warnings

import numpy as np
import PIL
from PIL import Image

from dataloader._extension import why_missing
from dataloader.core.dataset import Unsupported
from dataloader.core.options import check_choice
from dataloader.vision.decode import as_image, jpeg_from_pillow
from dataloader.vision.kernel import PASS_ORDERS, Kernel, Readers, native
from dataloader.vision.ops.geometry import View

# These resizes lie on both sides of the border of each of `PASS_ORDERS`.
_TRIAL_SIZES = (
    ((25, 30), (20, 20)),
    ((25, 31), (20, 20)),
    ((9, 21), (33, 20)),
    ((9, 19), (33, 20)),
    ((3, 300), (9, 120)),
    ((3, 301), (9, 120)),
)


def choose_kernel() -> Kernel | Unsupported:
    """Warn once if there is none, although the user has not asked for that."""
    return _choose(_wish())


def find_kernel() -> Kernel | Unsupported:
    """This is for code that the user has not asked for, and so gives no warning."""
    return _find(_wish())


def warn_of_missing_extension() -> None:
    """pip hides a failed build, so a user's own dataset would lose its speed without a word."""
    if native is None:
        choose_kernel()


def _wish() -> str:
    return os.environ.get("DATALOADER_KERNEL") or "auto"


@functools.cache
def _choose(wish: str) -> Kernel | Unsupported:
    if isinstance(found := _find(wish), Unsupported) and wish != "pillow":
        warnings.warn(
            f"Images take the slower Pillow and NumPy path: {found.reason}.", stacklevel=1
        )
    return found


@functools.cache
def _find(wish: str) -> Kernel | Unsupported:
    check_choice("DATALOADER_KERNEL", wish, ("auto", "portable", "pillow"))
    if wish == "pillow":
        return Unsupported("DATALOADER_KERNEL is set to pillow")
    if native is None:
        return Unsupported(why_missing())
    for order in PASS_ORDERS:
        kernel = Kernel(wish == "auto" and bool(native.VECTORS), order)
        if _resizes_as_pillow(kernel):
            return kernel
    return Unsupported(f"Pillow {PIL.__version__} resizes differently from the C kernel")


@functools.cache
def choose_readers(kernel: Kernel) -> Readers:
    no_png = no_jpeg = None
    if not getattr(native, "HAS_PNG", False):
        no_png = Unsupported("zlib was not found, so Pillow reads PNG files")
    if not getattr(native, "HAS_JPEG", False):
        no_jpeg = Unsupported("Pillow reads JPEG files")
    elif not _decodes_as_pillow(kernel):
        no_jpeg = Unsupported(f"Pillow {PIL.__version__} has its own JPEG pixels and reads those")
    return Readers(kernel.vector, no_png, no_jpeg)


def _resizes_as_pillow(kernel: Kernel) -> bool:
    noise = np.random.default_rng(0)
    for (width, height), scaled in _TRIAL_SIZES:
        image = Image.frombytes("RGB", (width, height), noise.bytes(width * height * 3))
        for filter in range(4):
            view = View((0, 0, width, height), scaled, (0, 0), scaled, False, filter)
            pixels, expected = kernel.pixels(image, view), image.resize(scaled, filter)
            if pixels is None or as_image(pixels).tobytes() != expected.tobytes():
                return False
    return True


def _decodes_as_pillow(kernel: Kernel) -> bool:
    """Pillow may be built on another libjpeg, whose pixels differ."""
    noise = Image.frombytes("RGB", (37, 19), np.random.default_rng(0).bytes(37 * 19 * 3))
    for subsampling in range(3):
        file = io.BytesIO()
        try:
            noise.save(file, "JPEG", subsampling=subsampling)
        except (KeyError, OSError):
            return False
        for shrink in (1, 2, 4, 8):
            found = Readers(kernel.vector).open(file.getvalue(), shrink=shrink)
            pixels = found and kernel.pixels(found, View.whole(found.size))
            expected = jpeg_from_pillow(file.getvalue(), shrink)
            if not pixels or as_image(pixels).tobytes() != expected.tobytes():
                return False
    return True
