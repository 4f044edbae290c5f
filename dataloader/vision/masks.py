"""Masks, whose pixels are class ids, and the transforms that move a label with its image."""

import inspect
import re
import reprlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.vision.decode import load, turned_upright
from dataloader.vision.ops import Kind
from dataloader.vision.ops.foreign import kinds_held_by, kinds_run_by
from dataloader.vision.plan import Plan
from dataloader.vision.preprocess import Preprocess, random_runs
from dataloader.vision.sources import Source

_LABEL_PARAMETER = re.compile(r"(\w+_)?(masks?|targets?|labels?|seg|segmentation|b?boxes|gt)")


def decode_mask(source: Source, path: str, exif: bool) -> Image.Image:
    """Decode into mode L or I. A palette's indices are the ids, and nothing is scaled."""
    with source.open(path) as file:
        image = load(file)
        ids = np.asarray(turned_upright(image, image) if exif else image)
    if ids.ndim == 3:
        colours = ids[..., :3] if ids.shape[2] > 2 else ids[..., :1]
        if (colours != colours[..., :1]).any():
            raise ValueError("a mask must be grey or have a palette, but this one has colours")
        ids = colours[..., 0]
    if ids.dtype.kind == "f" and (ids != ids.round()).any():
        raise ValueError("a mask must hold whole numbers")
    return Image.fromarray(ids.astype(np.uint8 if ids.itemsize == 1 else np.int32))


def follow(plan: Plan, mask: Image.Image) -> NDArray[np.int64]:
    """The mask takes its image's crops, resizes and flips, without any blending of ids."""
    for operation in plan.operations:
        mask = operation.apply_to_mask(mask)
    return np.array(mask, np.int64)


def is_stock_preprocess(transform: Any) -> bool:
    return isinstance(transform, Preprocess) and type(transform).__call__ is Preprocess.__call__


def transform_alone(transform: Any, image: Any) -> Any:
    """Transform only the image, unless that turns out to run a `Preprocess` with random steps."""
    before = random_runs.count
    result = transform(image)
    if random_runs.count != before:
        raise TypeError(
            "the mask cannot follow the random crops and flips of a Preprocess that other code "
            "calls. Make the Preprocess itself the transform, or use a function of (image, mask)"
        )
    return result


def takes_pair(transform: Any, has_target_transform: bool) -> bool:
    """A second parameter with a default may also be an option, such as a size."""
    try:
        found = inspect.signature(getattr(transform, "forward", transform)).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2:
        return False
    name, default = positional[1].name, positional[1].default
    if default is not None:
        return default is inspect.Parameter.empty
    return not has_target_transform or _LABEL_PARAMETER.fullmatch(name) is not None


def require_pair(result: Any, what: str) -> tuple[Any, Any]:
    """A dict of two keys, or a tensor of two rows, would unpack without an error."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        found = reprlib.repr(list(result)) if isinstance(result, dict) else ""
        kind = f"a {type(result).__name__}{f' with the keys {found}' * bool(found)}"
        kind = f"{len(result)} values" if isinstance(result, tuple | list) else kind
        raise TypeError(f"the transform must return (image, {what}), but it returned {kind}")
    return result[0], result[1]


def moves_at_random(transform: Any) -> bool:
    """Whether a declared step moves pixels in a way that no `target_transform` could repeat."""
    return Kind.SPATIAL in kinds_run_by(transform)


def warn_of_held_moves(transform: Any) -> None:
    """This is no error, since one object often holds the steps for training and for evaluation."""
    if Kind.SPATIAL in kinds_held_by(transform):
        warnings.warn(
            "The transform holds a step that moves pixels at random. If that step runs, the mask "
            "does not follow it: use a Preprocess, torchvision's v2 transforms, or a function of "
            "(image, mask).",
            stacklevel=1,
        )
