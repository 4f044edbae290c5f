"""Draws a small set of digits, so that the examples need no download."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

# Each digit is one stroke through six points: 0 and 1 at the top, 4 and 5 at the bottom.
STROKES = ["01540", "15", "013245", "0132354", "02315"]
STROKES += ["102354", "104532", "015", "2015423", "320154"]


def draw_digits(folder, count=2000):
    """Write the images and their index file, and return the index file's path."""
    folder, rng, lines = Path(folder), random.Random(0), []
    for number in range(count):
        digit = number % 10
        points = [
            (x + rng.uniform(-3, 3), y + rng.uniform(-2, 2)) for y in (5, 14, 23) for x in (8, 20)
        ]
        image = Image.new("L", (28, 28))
        ImageDraw.Draw(image).line([points[int(p)] for p in STROKES[digit]], 255, rng.randint(2, 3))
        image.save(folder / f"{number}.png")
        lines.append(f"./{number}.png {digit}\n")
    (folder / "train.txt").write_text("".join(lines))
    return folder / "train.txt"
