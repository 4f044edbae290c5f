"""Internal: the stand-ins for torchvision's functions, which all of its transforms end in.

So they serve a subclass, a wrapper or a home-made `Compose` as well, and leave masks and boxes to
torchvision. A resize, a crop or a flip of a PIL image needs none, since a lazy image records it.
"""

from collections.abc import Iterator

from dataloader.core.stand_ins import InnerStandIn, StandIn
from dataloader.translators.torchvision.functions import (
    conversions,
    on_images,
    on_tensors,
    processors,
    values,
)

_V1 = "torchvision.transforms"
_V2 = "torchvision.transforms.v2.functional"
_PIL = f"{_V1}._functional_pil"
_TENSOR = f"{_V1}._functional_tensor"

_FUNCTIONS = [
    InnerStandIn(f"{_V1}.functional", "to_tensor", conversions.to_tensor),
    InnerStandIn(f"{_V1}.functional", "pil_to_tensor", conversions.pil_to_tensor),
    InnerStandIn(_PIL, "adjust_brightness", on_images.adjust_brightness),
    InnerStandIn(_PIL, "adjust_contrast", on_images.adjust_contrast),
    InnerStandIn(_PIL, "adjust_saturation", on_images.adjust_saturation),
    InnerStandIn(_PIL, "adjust_sharpness", on_images.adjust_sharpness),
    InnerStandIn(_PIL, "adjust_hue", on_images.adjust_hue),
    InnerStandIn(_PIL, "autocontrast", on_images.autocontrast),
    InnerStandIn(_PIL, "equalize", on_images.equalize),
    InnerStandIn(_PIL, "to_grayscale", on_images.to_grayscale),
    InnerStandIn(_PIL, "pad", on_images.pad),
    InnerStandIn(f"{_V2}._color", "_permute_channels_image_pil", on_images.permute_channels),
    InnerStandIn(_TENSOR, "adjust_hue", on_tensors.adjust_hue_v1),
    InnerStandIn(_TENSOR, "adjust_saturation", on_tensors.adjust_saturation_v1),
    InnerStandIn(f"{_V2}._color", "adjust_hue_image", on_tensors.adjust_hue_v2),
    InnerStandIn(f"{_V2}._color", "adjust_saturation_image", on_tensors.adjust_saturation_v2),
    InnerStandIn(f"{_V2}._geometry", "resize_image", on_tensors.resize),
    InnerStandIn(f"{_V2}._geometry", "_pad_with_scalar_fill", on_tensors.pad),
    InnerStandIn(_TENSOR, "normalize", values.normalize_v1),
    InnerStandIn(f"{_V2}._misc", "normalize_image", values.normalize_v2),
]


def rows() -> Iterator[StandIn | InnerStandIn]:
    yield from _FUNCTIONS
    yield from processors.rows()
