"""The work that every loader is given."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from dataloader import read_index

BATCH, WORKERS, SIZE = 64, 2, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

DESCRIPTIONS = {
    "digits": "open, RGB, Lanczos to 224x224, float32, CHW, BGR, divide by 255",
    "photos": "RandomResizedCrop(224), RandomHorizontalFlip, ToTensor, Normalize",
}
REPEATS = {"digits": 1, "photos": 8}  # how often the rows are listed


@dataclass
class Work:
    name: str
    index: str
    shuffle: bool = True

    def rows(self):
        index = read_index(self.index)
        return list(index.paths), index.targets.tolist()


def digit_bytes(path):
    image = Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.LANCZOS)
    return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1)[::-1])


def plain_digit(path):
    """The digits workload in plain Pillow and NumPy: the reference for every loader's pixels."""
    array = digit_bytes(path).astype(np.float32)
    array /= 255
    return array
