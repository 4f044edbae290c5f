"""Which pixels of an image make the output. Sizes are (width, height), as in Pillow."""

import math

import numpy as np

Size = tuple[int, int]
Box = tuple[int, int, int, int]  # left, top, width, height


def with_shorter_side(size: Size, side: int) -> Size:
    width, height = size
    if width <= height:
        return side, int(side * height / width)
    return int(side * width / height), side


def centre_corner(size: Size, window: Size) -> tuple[int, int]:
    """Where torchvision puts a centre crop. Negative where the window is the larger."""

    def offset(spare: int) -> int:
        return round(spare / 2) if spare >= 0 else -(-spare // 2)

    return offset(size[0] - window[0]), offset(size[1] - window[1])


def random_corner(size: Size, window: Size, rng: np.random.Generator) -> tuple[int, int]:
    if size[0] < window[0] or size[1] < window[1]:
        raise ValueError(
            f"an image {size[0]} wide and {size[1]} high is too small for a random crop "
            f"{window[0]} wide and {window[1]} high; set resize={max(window)} or more"
        )
    return int(rng.integers(size[0] - window[0] + 1)), int(rng.integers(size[1] - window[1] + 1))


def random_box(size: Size, rng: np.random.Generator) -> Box:
    """The Inception crop: 8% to 100% of the area, between 3:4 and 4:3."""
    width, height = size
    for _ in range(10):
        area = width * height * (0.08 + 0.92 * rng.random())
        aspect = (4 / 3) ** (2 * rng.random() - 1)
        window = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < window[0] <= width and 0 < window[1] <= height:
            return (*random_corner(size, window, rng), *window)
    # A very narrow image: take the largest central box that is not as narrow.
    window = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    return ((width - window[0]) // 2, (height - window[1]) // 2, *window)
