"""Operations that change colours and move no pixel."""

from dataclasses import dataclass

from PIL import Image

from dataloader.vision.ops import Kind, Operation


@dataclass(frozen=True)
class Grayscale(Operation):
    kind = Kind.OTHER

    def apply(self, image: Image.Image) -> Image.Image:
        return image.convert("L")
