"""Choosing the C code's effects for an operation, once trials have shown that they equal it.

An unknown release of Pillow thus costs the speed of one operation, and never gives wrong pixels.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np
import PIL
from PIL import Image

from dataloader.sampling.context import image_counts
from dataloader.vision.decode import as_image
from dataloader.vision.ops import EFFECTS, Effect, Operation, Size
from dataloader.vision.ops.geometry import View

if TYPE_CHECKING:
    from dataloader.vision.kernel import Kernel


def effects_for(operation: Operation, size: Size, kernel: "Kernel") -> list[Effect] | None:
    """Return None if the operation has to run as it is defined."""
    if (native := EFFECTS.get(type(operation))) is None:
        return None
    kind: type = type(operation)
    if not _agrees(kind, kernel):
        image_counts().turned_off.add(f"{kind.__name__} (Pillow {PIL.__version__})")
        return None
    return native.describe(operation, size)


@functools.cache
def _agrees(kind: type, kernel: "Kernel") -> bool:
    describe, trials = EFFECTS[kind]
    # Some levels are rarer than others and the outer ones are missing, as a histogram may matter.
    levels = np.random.default_rng(0).triangular(3, 90, 251, (40, 56, 3)).astype(np.uint8)
    images = Image.fromarray(levels), Image.fromarray(levels[..., 0])
    try:
        for operation, image in ((each, image) for each in trials for image in images):
            if (effects := describe(operation, image.size)) is None:
                continue
            ours = kernel.pixels(image, View.whole(image.size), effects)
            if ours is None or _colours(as_image(ours)) != _colours(operation.apply(image)):
                return False
    except Exception:  # Some compilers cannot build the effects.
        return False
    return True


def _colours(image: Image.Image) -> bytes:
    return image.convert("RGB").tobytes()
