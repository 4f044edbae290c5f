"""Masks, whose pixels are class ids, and the transforms that move a label with its image."""

import inspect
import re
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataloader.pixels.plan import Plan
from dataloader.vision.preprocessing.transform import Preprocess

_LABEL_PARAMETER = re.compile(r"(\w+_)?(masks?|targets?|labels?|seg|segmentation|b?boxes|gt)")


def follow(plan: Plan, mask: Image.Image) -> NDArray[np.int64]:
    """The mask takes its image's crops, resizes and flips, without any blending of ids."""
    for operation in plan.operations:
        mask = operation.apply_to_mask(mask)
    return np.array(mask, np.int64)


def is_stock_preprocess(transform: Any) -> bool:
    return isinstance(transform, Preprocess) and type(transform).__call__ is Preprocess.__call__


def takes_pair(transform: Any, has_target_transform: bool) -> bool:
    """A second parameter with a default may also be an option, such as a size."""
    try:
        found = inspect.signature(getattr(transform, "forward", transform)).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2:
        return False
    name = positional[1].name
    default = positional[1].default
    if default is not None:
        return default is inspect.Parameter.empty
    return not has_target_transform or _LABEL_PARAMETER.fullmatch(name) is not None


def require_pair(result: Any, what: str) -> tuple[Any, Any]:
    """A dict of two keys, or a tensor of two rows, would unpack without an error."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"the transform must return (image, {what}), but it returned {_described(result)}"
        )
    return result[0], result[1]


def _described(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"{len(result)} values"
    if isinstance(result, dict):
        return f"a {type(result).__name__} with the keys {reprlib.repr(list(result))}"
    return f"a {type(result).__name__}"
