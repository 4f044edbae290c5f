"""Operations that mix each pixel with its neighbours."""

from dataclasses import dataclass

from PIL import Image, ImageEnhance, ImageFilter

from dataloader.core.sizes import Size
from dataloader.pixels.ops import Effect, Kind, Operation, effect
from dataloader.pixels.ops.colour import TRIAL_FACTORS, Enhancement

_LARGEST_RADIUS = 30  # Our time grows with the radius, and Pillow's does not.


class Sharpness(Enhancement):
    """With a factor of 0, this is Pillow's `SMOOTH` filter."""

    kind = Kind.OTHER
    enhancer = ImageEnhance.Sharpness
    effect_name = "sharpness"


effect(*map(Sharpness, (0, *TRIAL_FACTORS)))(Enhancement.effects)


@dataclass(frozen=True)
class Blur(Operation):
    """Pillow's `GaussianBlur`, which is three boxes, or its `BoxBlur`."""

    kind = Kind.OTHER
    radius: float
    is_gaussian: bool = True

    def apply(self, image: Image.Image) -> Image.Image:
        kind = ImageFilter.GaussianBlur if self.is_gaussian else ImageFilter.BoxBlur
        return image.filter(kind(self.radius))


@effect(*map(Blur, (0.3, 1.1, 1.7, 2.9)), Blur(1.3, is_gaussian=False))
def _blur(blur: Blur, size: Size) -> list[Effect] | None:
    name = "gaussian blur" if blur.is_gaussian else "box blur"
    return [Effect(name, size, (blur.radius,))] if 0 <= blur.radius <= _LARGEST_RADIUS else None
