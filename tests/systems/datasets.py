"""Users' datasets that a spawned worker can import."""

import numpy as np
from PIL import Image

from tests.images import noise

NAMES = ("plain", "Ünïcödé", "写真", "صورة", "фото 🙂")


def write_photos(folder, count=10):
    """Write JPEG and PNG files, with a folder and names in several scripts."""
    folder = folder / "данные 数据"
    folder.mkdir()
    paths = [folder / f"{NAMES[i % 5]} {i}.{('jpg', 'png')[i % 2]}" for i in range(count)]
    for seed, path in enumerate(paths):
        noise(200 + seed, 150, seed=seed).save(path)
    return list(map(str, paths))


class Photos:
    def __init__(self, paths, transform):
        self.paths = paths
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class Large:
    """Each sample is large enough for shared memory."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return np.full(40_000, index, np.float32)
