"""Calling an albumentations transform, which takes arrays by keyword and returns a dict."""

from typing import Any

import numpy as np

from dataloader.index.box_column import Target


def is_albumentations(transform: Any) -> bool:
    """A subclass with a `__call__` of its own may take its image in the usual way."""
    call = getattr(type(transform), "__call__", None)  # noqa: B004
    return str(getattr(call, "__module__", "")).startswith("albumentations.")


def transform_alone(transform: Any, image: Any) -> Any:
    """Call a transform of any kind on an image alone."""
    if is_albumentations(transform):
        return transform(image=np.array(image))["image"]
    return transform(image)


def transform_with_mask(transform: Any, image: Any, mask: Any) -> tuple[Any, Any]:
    result = transform(image=np.array(image), mask=np.array(mask))
    ids = result["mask"]
    return result["image"], ids.astype(np.int64) if isinstance(ids, np.ndarray) else ids.long()


def transform_with_boxes(transform: Any, image: Any, target: Target) -> tuple[Any, Target]:
    params = getattr(getattr(transform, "processors", {}).get("bboxes"), "params", None)
    form = getattr(params, "format", None) or getattr(params, "coord_format", None)
    fields = list(getattr(params, "label_fields", None) or ())
    if form != "pascal_voc" or not fields:
        raise ValueError(
            "for boxes, an albumentations Compose needs "
            "bbox_params=BboxParams('pascal_voc', label_fields=['labels'])"
        )
    labels = {name: target["labels"].tolist() for name in fields}
    result = transform(image=np.array(image), bboxes=target["boxes"], **labels)
    boxes = np.asarray(result["bboxes"], np.float32).reshape(-1, 4)
    return result["image"], {"boxes": boxes, "labels": np.asarray(result[fields[0]], np.int64)}
