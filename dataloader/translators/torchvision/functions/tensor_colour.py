"""Hue and saturation as torchvision changes them on uint8 tensors.

It works in floats there, so its levels are not Pillow's, and those of v1 are not those of v2.
Its own functions define the results.
"""

import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from PIL import Image

from dataloader.core.sizes import Size
from dataloader.core.stand_ins import original_of
from dataloader.pixels.ops import Effect, Kind, Operation, effect
from dataloader.pixels.ops.colour import LARGEST_FACTOR, TRIAL_FACTORS

# For each version, these are the module of its functions and the end of their names.
_HOMES = {
    1: ("torchvision.transforms._functional_tensor", ""),
    2: ("torchvision.transforms.v2.functional._color", "_image"),
}


@dataclass(frozen=True)
class TensorColour(Operation):
    kind = Kind.OTHER
    name: ClassVar[str]
    version: ClassVar[int]
    bounds: ClassVar[tuple[float, float]]
    trial_factors: ClassVar[tuple[float, ...]]
    factor: float

    @property
    def adds_colour(self) -> bool:
        return True

    def apply(self, image: Image.Image) -> Image.Image:
        module, ending = _HOMES[self.version]
        adjust = original_of(getattr(sys.modules[module], f"adjust_{self.name}{ending}"))
        tensor = torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)
        return Image.fromarray(adjust(tensor, self.factor).permute(1, 2, 0).numpy())

    def effects(self, size: Size) -> list[Effect]:
        return [Effect(f"tensor {self.name}", size, (self.factor, self.version))]


class HueV1(TensorColour):
    name = "hue"
    version = 1
    bounds = (-0.5, 0.5)
    trial_factors = (-0.5, -0.07, 0.31)


class HueV2(HueV1):
    version = 2


class SaturationV1(TensorColour):
    name = "saturation"
    version = 1
    bounds = (0, LARGEST_FACTOR)
    trial_factors = TRIAL_FACTORS


class SaturationV2(SaturationV1):
    version = 2


for _kind in (HueV1, HueV2, SaturationV1, SaturationV2):
    effect(*map(_kind, _kind.trial_factors))(TensorColour.effects)
