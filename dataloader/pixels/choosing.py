"""Choosing the kernel that resizes as the installed Pillow does, if there is one."""

import functools
import os
import warnings

import numpy as np
import PIL
from PIL import Image

from dataloader.core.extension import native, why_missing
from dataloader.core.options import check_choice
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.images import as_image
from dataloader.pixels.kernel import PASS_ORDERS, Kernel
from dataloader.pixels.view import View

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
    wish = os.environ.get("DATALOADER_KERNEL") or "auto"
    check_choice("DATALOADER_KERNEL", wish, ("auto", "narrow", "portable", "pillow"))
    return wish


@functools.cache
def _choose(wish: str) -> Kernel | Unsupported:
    found = _find(wish)
    if isinstance(found, Unsupported) and wish != "pillow":
        warnings.warn(
            f"Images take the slower Pillow and NumPy path: {found.reason}.", stacklevel=1
        )
    return found


@Trial
def _find(wish: str) -> Kernel | Unsupported:
    if wish == "pillow":
        return Unsupported("DATALOADER_KERNEL is set to pillow")
    if native is None:
        return Unsupported(why_missing())
    best = len(native.VECTORS) - 1
    vector = {"auto": best, "narrow": min(best, 1), "portable": 0}[wish]
    for order in PASS_ORDERS:
        kernel = Kernel(vector, order)
        if _resizes_as_pillow(kernel):
            return kernel
    return Unsupported(f"Pillow {PIL.__version__} resizes differently from the C kernel")


def _resizes_as_pillow(kernel: Kernel) -> bool:
    noise = np.random.default_rng(0)
    for (width, height), scaled in _TRIAL_SIZES:
        image = Image.frombytes("RGB", (width, height), noise.bytes(width * height * 3))
        for filter in range(4):
            view = View(
                box=(0, 0, width, height), scaled=scaled, corner=(0, 0), size=scaled, filter=filter
            )
            pixels = kernel.pixels(image, view)
            expected = image.resize(scaled, filter)
            if pixels is None or as_image(pixels).tobytes() != expected.tobytes():
                return False
    return True
