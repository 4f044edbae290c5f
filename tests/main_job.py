"""Loads a few images with whichever copy of the package is imported, and compares with Pillow.

As a script it checks an installed wheel, and fails unless the C code did the work.
"""

import tempfile

import numpy as np
from PIL import Image

import dataloader
from dataloader.vision import ImageList, Preprocess


def run():
    with tempfile.TemporaryDirectory() as folder:
        noise = np.random.default_rng(0).integers(0, 256, (4, 40, 50, 3), np.uint8)
        for name, pixels in zip(("a.png", "b.png", "c.jpg", "d.jpg"), noise, strict=True):
            Image.fromarray(pixels).save(f"{folder}/{name}")
        images = ImageList(folder, transform=Preprocess(24, interpolation="lanczos"))
        loader = dataloader.Loader(images, batch_size=4, num_workers=2)
        (batch,) = loader
        plain = [Image.open(path).resize((24, 24), Image.LANCZOS) for path in images.paths]
    assert np.array_equal(batch, np.float32(plain).transpose(0, 3, 1, 2) / 255)
    print(dataloader.__file__, loader.stats())
    return loader.stats()


if __name__ == "__main__":
    assert run().detail.startswith("C kernel")
