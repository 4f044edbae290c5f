"""Internal: the one table of the formats that we read ourselves. Pillow reads all others."""

from dataloader.pixels.formats.format import Format
from dataloader.pixels.formats.jpeg import Jpeg
from dataloader.pixels.formats.png import Png

PNG = Png()
JPEG = Jpeg()
FORMATS: list[Format] = [PNG, JPEG]
