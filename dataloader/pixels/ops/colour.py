"""Operations that change colours and move no pixel.

The kernel folds a run of those that map levels into one table.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from PIL import Image, ImageEnhance, ImageOps

from dataloader.core.sizes import Size
from dataloader.pixels.ops import Effect, Kind, Operation, effect

# Tenths give many results next to a whole level, where any other rounding shows.
TRIAL_FACTORS = (0.1, 0.6, 0.7, 1.3, 1.9)
LARGEST_FACTOR = 1e6


@dataclass(frozen=True)
class Grayscale(Operation):
    kind = Kind.OTHER
    keeps_info: bool = True

    def apply(self, image: Image.Image) -> Image.Image:
        return image.convert("L")


@effect(Grayscale())
def _grey(_: Grayscale, size: Size) -> list[Effect]:
    return [Effect("grey", size)]


@dataclass(frozen=True)
class MapLevels(Operation):
    """Solarizing, posterizing and inverting are tables."""

    kind = Kind.PER_LEVEL
    levels: bytes  # These are 256 for all bands, or 256 for each of three.

    @property
    def adds_colour(self) -> bool:
        return len(self.levels) > 256

    def apply(self, image: Image.Image) -> Image.Image:
        if self.adds_colour:
            return image.convert("RGB").point(list(self.levels))
        return image.point(list(self.levels) * len(image.mode))


@effect(MapLevels(bytes(range(256))[::-1]), MapLevels(bytes(at * at % 251 for at in range(768))))
def _table(table: MapLevels, size: Size) -> list[Effect]:
    return [Effect("table", size, data=table.levels)]


@dataclass(frozen=True)
class Enhancement(Operation):
    """One of `ImageEnhance`'s blends. Each subclass has trials of its own."""

    enhancer: ClassVar[Any]
    effect_name: ClassVar[str]
    factor: float

    def apply(self, image: Image.Image) -> Image.Image:
        done: Image.Image = self.enhancer(image).enhance(self.factor)
        return done

    def effects(self, size: Size) -> list[Effect] | None:
        is_usual = abs(self.factor) <= LARGEST_FACTOR
        return [Effect(self.effect_name, size, (self.factor,))] if is_usual else None


class Brightness(Enhancement):
    kind = Kind.PER_LEVEL
    keeps_info = False
    enhancer = ImageEnhance.Brightness
    effect_name = "brightness"


class Contrast(Enhancement):
    kind = Kind.PER_LEVEL
    keeps_info = False
    enhancer = ImageEnhance.Contrast
    effect_name = "contrast"


class Saturation(Enhancement):
    kind = Kind.OTHER
    enhancer = ImageEnhance.Color
    effect_name = "saturation"


effect(*map(Brightness, TRIAL_FACTORS))(Enhancement.effects)
effect(*map(Contrast, TRIAL_FACTORS))(Enhancement.effects)
effect(*map(Saturation, TRIAL_FACTORS))(Enhancement.effects)


@dataclass(frozen=True)
class Hue(Operation):
    kind = Kind.OTHER
    keeps_info = False
    shift: int  # A whole turn is 256.

    def apply(self, image: Image.Image) -> Image.Image:
        if image.mode == "L":
            return image.copy()
        turned = [(level + self.shift) % 256 for level in range(256)]
        return image.convert("HSV").point([*turned, *range(256), *range(256)]).convert("RGB")


@effect(Hue(0), Hue(77), Hue(-21))
def _hue(hue: Hue, size: Size) -> list[Effect]:
    return [Effect("hue", size, (hue.shift % 256,))]


@dataclass(frozen=True)
class ReorderBands(Operation):
    kind = Kind.OTHER
    keeps_info = False
    order: tuple[int, int, int]  # Each band of the result takes this band of the source.

    def apply(self, image: Image.Image) -> Image.Image:
        if image.mode == "L":
            return image.copy()
        return Image.merge("RGB", [image.getchannel(band) for band in self.order])


@effect(ReorderBands((1, 2, 0)), ReorderBands((2, 2, 1)))
def _bands(reorder: ReorderBands, size: Size) -> list[Effect]:
    return [Effect("bands", size, reorder.order)]


@dataclass(frozen=True)
class Autocontrast(Operation):
    kind = Kind.PER_LEVEL

    def apply(self, image: Image.Image) -> Image.Image:
        return ImageOps.autocontrast(image)


@effect(Autocontrast())
def _autocontrast(_: Autocontrast, size: Size) -> list[Effect]:
    return [Effect("autocontrast", size)]


@dataclass(frozen=True)
class Equalize(Operation):
    kind = Kind.PER_LEVEL

    def apply(self, image: Image.Image) -> Image.Image:
        return ImageOps.equalize(image)


@effect(Equalize())
def _equalize(_: Equalize, size: Size) -> list[Effect]:
    return [Effect("equalize", size)]
