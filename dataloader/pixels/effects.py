"""Choosing the C code's effects for an operation, once a trial has shown that they equal it."""

from collections.abc import Sequence
from itertools import product
from typing import Protocol

import numpy as np
import PIL
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.core.tally import image_counts
from dataloader.core.trials import Trial
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.images import Decoded, Pixels, as_image
from dataloader.pixels.ops import EFFECTS, Effect, Operation
from dataloader.pixels.view import View


class RunsEffects(Protocol):
    def __hash__(self) -> int: ...

    def pixels(self, image: Decoded, view: View, effects: Sequence[Effect]) -> Pixels | None: ...


def effects_for(operation: Operation, size: Size, kernel: RunsEffects) -> list[Effect] | None:
    """Return None if the operation has to run as it is defined."""
    kind: type = type(operation)
    if kind not in EFFECTS:
        return None
    if _try_effects(kind, kernel) is not None:
        image_counts().turned_off.add(f"{kind.__name__} (Pillow {PIL.__version__})")
        return None
    return EFFECTS[kind].describe(operation, size)


@Trial
def _try_effects(kind: type, kernel: RunsEffects) -> Unsupported | None:
    # Some levels are rarer than others and the outer ones are missing, as a histogram may matter.
    levels = np.random.default_rng(0).triangular(3, 90, 251, (40, 56, 3)).astype(np.uint8)
    images = Image.fromarray(levels), Image.fromarray(levels[..., 0])
    for operation, image in product(EFFECTS[kind].trials, images):
        effects = EFFECTS[kind].describe(operation, image.size)
        if effects is None:
            continue
        ours = kernel.pixels(image, View.whole(image.size), effects)
        if ours is None or _colours(as_image(ours)) != _colours(operation.apply(image)):
            return Unsupported(f"the C code gives other pixels for {operation}")
    return None


def _colours(image: Image.Image) -> bytes:
    return image.convert("RGB").tobytes()
