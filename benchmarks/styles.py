"""Datasets as their users write them. None of them knows about this library."""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image
from torchvision import transforms
from torchvision.transforms import functional

from benchmarks.workloads import MEAN, SIZE, STD, plain_digit


class Rows:
    def __init__(self, paths, labels, transform=None):
        self.paths = paths
        self.labels = labels
        self.transform = transform

    def __len__(self):
        return len(self.paths)


class Usual(Rows):
    def __getitem__(self, row):
        image = Image.open(self.paths[row]).convert("RGB")
        return self.transform(image), self.labels[row]


class Guarded(Rows):
    """It closes the file at once, passes over a damaged one, and returns a dict."""

    def __getitem__(self, row):
        try:
            with open(self.paths[row], "rb") as file:
                image = Image.open(file).convert("RGB")
        except OSError:
            return self[(row + 1) % len(self)]
        fields = {"label": self.labels[row], "path": self.paths[row], "width": image.width}
        return {"image": self.transform(image), **fields}


class InMemory(Rows):
    """The files' bytes are at hand, as with a database or an archive."""

    def __init__(self, paths, labels, transform):
        super().__init__(paths, labels, transform)
        self.files = {path: Path(path).read_bytes() for path in paths}

    def __getitem__(self, row):
        image = Image.open(io.BytesIO(self.files[self.paths[row]])).convert("RGB")
        return self.transform(image), self.labels[row], row


class ByHand(Rows):
    """A random square and a Lanczos resize, with Pillow and NumPy alone."""

    def __getitem__(self, row):
        image = Image.open(self.paths[row]).convert("RGB")
        side = min(image.size) * 3 // 4
        x = random.randint(0, image.width - side)
        y = random.randint(0, image.height - side)
        square = image.crop((x, y, x + side, y + side)).resize((SIZE, SIZE), Image.LANCZOS)
        return np.array(square).astype("float32").transpose(2, 0, 1) / 255, self.labels[row]


class Functional(Rows):
    def __getitem__(self, row):
        image = Image.open(self.paths[row]).convert("RGB")
        box = transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3))
        image = functional.resized_crop(image, *box, [SIZE, SIZE])
        if random.random() < 0.5:
            image = functional.hflip(image)
        return functional.normalize(functional.to_tensor(image), MEAN, STD), self.labels[row]


class Applied(Rows):
    """The sample is a function of its path."""

    def __getitem__(self, row):
        return self.transform(self.paths[row]), self.labels[row]


class Opened(Rows):
    """The transform gets the image in the file's own mode."""

    def __getitem__(self, row):
        return self.transform(Image.open(self.paths[row])), self.labels[row]


def digits_by_hand(paths, labels):
    return Applied(paths, labels, plain_digit)


def every_pixel(image):
    return np.array(image.convert("RGB"))[:16, :16].copy()


def small_crop(image):
    return np.array(image.convert("RGB").crop((2, 2, 26, 26)))


def header_only(image):
    return image.width


def tiles(image):
    image = image.convert("RGB")
    corners = [(x, y) for x in range(0, 96, 8) for y in range(0, 96, 8)]
    return np.stack([np.asarray(image.crop((x, y, x + 8, y + 8))) for x, y in corners])


def rotated(image):
    return np.array(image.convert("RGB").rotate(10).resize((32, 32), Image.NEAREST))


def thumbnail(image):
    image.thumbnail((64, 64))
    return np.array(image.convert("RGB").resize((32, 32)))
