"""Labels that are images, whose pixels are class ids."""

import inspect
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.vision.decode import turned
from dataloader.vision.kernel import render
from dataloader.vision.plan import Pipeline, View, to_grey

_RANDOM_MOVES = re.compile(r"Random(\w*Crop|\w*Flip|Rotation|Affine|Perspective)\(")


def decode_mask(path: str, exif: bool) -> Image.Image:
    """In mode L or I. A palette's indices are the ids, and nothing is scaled."""
    with open(path, "rb") as file:
        image = Image.open(file)
        image.load()
        ids = np.asarray(turned(image, image) if exif else image)
    if ids.ndim == 3:
        colours = ids[..., :3] if ids.shape[2] > 2 else ids[..., :1]
        if (colours != colours[..., :1]).any():
            raise ValueError("a mask must be grey or have a palette, but this one has colours")
        ids = colours[..., 0]
    if ids.dtype.kind == "f" and (ids != ids.round()).any():
        raise ValueError("a mask must hold whole numbers")
    return Image.fromarray(ids.astype(np.uint8 if ids.itemsize == 1 else np.int32))


def together(
    pipeline: Pipeline, image: Image.Image, mask: Image.Image
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The mask takes its image's crops, resizes and flips, without any blending of ids."""
    array, plan = render(pipeline, image)
    for stage in (*plan.earlier, plan.view):
        if isinstance(stage, View):
            mask = stage._replace(filter=Image.Resampling.NEAREST).apply(mask)
        elif stage is not to_grey:
            raise ValueError("a mask cannot follow padding that is not black")
    return array, np.array(mask, np.int64)


def takes_pair(transform: Any) -> bool:
    try:
        found = inspect.signature(getattr(transform, "forward", transform)).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and positional[1].default is inspect.Parameter.empty


def moves_at_random(transform: Any) -> bool:
    """As far as the names of its steps tell. No `target_transform` could draw the same."""
    return _RANDOM_MOVES.search(repr(transform)) is not None
