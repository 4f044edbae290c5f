"""Generated images. This needs only NumPy and Pillow, as do the tests for a GPU."""

import numpy as np
from PIL import Image


def noise(width, height, mode="RGB", seed=0):
    """Half of it is black or white, which drives the filters' overshoot into clipping."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(-128, 384, (height, width, 4)).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels)
    return image.convert(mode) if mode in ("RGBA", "LA") else image.convert("RGB").convert(mode)


def write_images(folder, count=10):
    """Images of mixed sizes, modes and formats, and their index. Image i has label i."""
    kinds = [("L", "png"), ("RGB", "png"), ("RGB", "jpg"), ("P", "png"), ("L", "jpg")]
    (folder / "img").mkdir()
    lines = []
    for i in range(count):
        mode, suffix = kinds[i % len(kinds)]
        noise(30 + 3 * i, 50 - i, mode, seed=i).save(folder / f"img/{i}.{suffix}")
        lines.append(f"./img/{i}.{suffix} {i}\n")
    (folder / "train.txt").write_text("".join(lines))
    return folder / "train.txt"
