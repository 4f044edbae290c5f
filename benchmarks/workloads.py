"""The work that every loader is given. torch is imported only where it is used."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dataloader import read_index

BATCH = 64
WORKERS = 2
SIZE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

DESCRIPTIONS = {
    "digits": "open, RGB, Lanczos to 224x224, float32, CHW, BGR, divide by 255",
    "photos": "RandomResizedCrop(224), RandomHorizontalFlip, ToTensor, Normalize",
}
REPEATS = {"digits": 1, "photos": 8}  # The rows are listed this often.


class Listing(NamedTuple):
    paths: list[str]
    labels: list[int]


def listing(index):
    rows = read_index(index)
    return Listing(list(rows.paths), rows.targets.tolist())


@dataclass(frozen=True)
class Work:
    name: str
    index: str
    shuffle: bool = True

    def rows(self):
        return listing(self.index)


def repeated(index, times, copy):
    """Write an index file's rows to `copy`, several times over."""
    rows = "".join(f"{path} {label}\n" for path, label in read_index(index))
    copy.write_text(rows * times, encoding="utf-8")
    return str(copy)


@contextmanager
def given_works(settings):
    """Give each workload that the settings have an index file for, by its name."""
    works = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, times in REPEATS.items():
            index = getattr(settings, name)
            if index:
                copy = Path(folder, f"{name}.txt")
                works[name] = Work(name, repeated(index, settings.repeats or times, copy))
        yield works


def digit_bytes(path):
    image = Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.LANCZOS)
    return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1)[::-1])


def plain_digit(path):
    """The digits workload in plain Pillow and NumPy: the reference for every loader's pixels."""
    array = digit_bytes(path).astype(np.float32)
    array /= 255
    return array


def photo_transform(floats):
    from torchvision import transforms as t

    ending = [t.ToTensor(), t.Normalize(MEAN, STD, inplace=True)] if floats else [t.PILToTensor()]
    return t.Compose([t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip(), *ending])


def photo_steps(floats):
    steps = photo_transform(floats)
    return lambda path: steps(Image.open(path).convert("RGB"))


def our_loader(work, cache=None, transform=None, **options):
    """Photos go through the same torchvision transform as in torch's loader."""
    from dataloader import DataLoader, ImageListDataset, Preprocess

    if transform is None and work.name == "digits":
        transform = Preprocess(SIZE, interpolation="lanczos", channels="bgr")
    elif transform is None:
        transform = photo_transform(floats=True)
    images = ImageListDataset(work.index, transform=transform, cache=cache)
    return DataLoader(images, BATCH, work.shuffle, **{"num_workers": WORKERS, **options})


def count_images(batches):
    return sum(len(images) for images, _ in batches)


class Files:
    def __init__(self, work, load):
        self.paths, self.labels = work.rows()
        self.load = load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.load(self.paths[row]), self.labels[row]


class Ready:
    """Samples that cost nothing to make, so that the loader's own cost shows."""

    def __init__(self, size, *shape):
        import torch

        self.size = size
        self.samples = torch.rand(16, *shape)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.samples[index % 16], index
