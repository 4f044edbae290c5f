"""Moving boxes as their image has moved."""

import numpy as np

from dataloader.core.sizes import Size
from dataloader.index.box_column import Target
from dataloader.pixels.ops import Kind
from dataloader.pixels.ops.geometry import Crop, HorizontalFlip, Resize
from dataloader.pixels.plan import Plan


def follow(plan: Plan, target: Target, size: Size) -> Target:
    """Move the boxes of an image of this size. Those that a crop leaves nothing of are dropped."""
    boxes = target["boxes"].astype(np.float64)
    for operation in plan.operations:
        if type(operation) is Crop:
            boxes = np.clip(boxes - operation.box[:2] * 2, 0, operation.box[2:] * 2)
        elif type(operation) is Resize:
            boxes = boxes * (operation.size * 2) / (size * 2)
        elif type(operation) is HorizontalFlip:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        elif operation.kind is Kind.SPATIAL:
            raise ValueError(f"boxes cannot follow {type(operation).__name__}")
        size = operation.output_size(size)
    boxes = boxes.astype(np.float32)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return {"boxes": boxes[kept], "labels": target["labels"][kept]}
