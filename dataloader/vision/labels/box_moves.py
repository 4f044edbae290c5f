"""Telling boxes that a target_transform has moved from boxes that it has only written otherwise.

Models want boxes in many forms and units, so other numbers alone show nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.sizes import Size

Corners = NDArray[Any]


def corners_in(target: Any) -> Corners | None:
    """Copy the target's boxes, if it still has a table of them."""
    boxes = _boxes_in(target)
    is_table = hasattr(boxes, "tolist") and tuple(boxes.shape[1:]) == (4,)
    return np.reshape(boxes.tolist(), (-1, 4)) if is_table else None


def are_stretched(before: Corners, target: Any, source: Size, size: Size) -> bool:
    """Whether the boxes have been scaled as an image is from one size to the other."""
    after = corners_in(target)
    if after is None or after.shape != before.shape:
        return False
    return _are_near(after, _stretched(before, source, size))


def have_moved(before: Corners, target: Any, source: Size, size: Size) -> bool:
    """The boxes lay on an image of this size, which was made from one of the size `source`."""
    after = corners_in(target)
    if after is None or after.shape != before.shape:
        return False
    bounds = np.tile(size, 2)
    if _are_near(after.clip(0, bounds), before.clip(0, bounds)):
        return False
    moves = [_stretched(before, source, size), *_mirrored(before, size)]
    if any(_are_near(after, moved) for moved in moves):
        return True
    # torchvision's boxes say what they hold. Code that changes them in place leaves that stale.
    stated_form = getattr(_boxes_in(target), "format", None)
    says_corners = getattr(stated_form, "name", "") == "XYXY"
    return says_corners and not any(_is_in_other_units(after, form) for form in _forms(before))


def _boxes_in(target: Any) -> Any:
    return target.get("boxes") if isinstance(target, dict) else target


def _are_near(first: Corners, second: Corners) -> bool:
    return np.allclose(first, second, atol=1)


def _stretched(corners: Corners, source: Size, size: Size) -> Corners:
    stretched: Corners = corners * np.tile(np.divide(size, source), 2)
    return stretched


def _mirrored(corners: Corners, size: Size) -> list[Corners]:
    left, top, right, bottom = corners.T
    width, height = size
    return [
        np.column_stack([width - right, top, width - left, bottom]),
        np.column_stack([left, height - bottom, right, height - top]),
        np.column_stack([width - right, height - bottom, width - left, height - top]),
    ]


def _forms(corners: Corners) -> list[Corners]:
    starts = corners[:, :2]
    sizes = corners[:, 2:] - corners[:, :2]
    y_first = corners[:, [1, 0, 3, 2]]
    return [corners, y_first, np.hstack([starts, sizes]), np.hstack([starts + sizes / 2, sizes])]


def _is_in_other_units(after: Corners, before: Corners) -> bool:
    """Whether one factor for each axis turns the one into the other."""
    after = after.reshape(-1, 2)
    before = before.reshape(-1, 2)
    factors = abs(after).sum(axis=0) / abs(before).sum(axis=0).clip(min=1e-9)
    return bool((abs(after - before * factors) <= factors).all())
