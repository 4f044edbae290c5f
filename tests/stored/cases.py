"""What users have stored. Running this file writes `data/`, with the release that is installed.

The files that are there were written by commit 3c30ef8, and must never be written again. Give a
later format files of its own, as `fused-1.pickle` is.
"""

import io
import json
import pickle
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import dataloader
from dataloader import DataLoader, DistributedSampler, ImageListDataset, Loader, Preprocess
from dataloader.vision import ImageList
from tests.helpers import values
from tests.images import write_images

DATA = Path(__file__).parent / "data"


class Drawn:
    """A sample shows its index, its epoch and its random stream. Sample 5 may be broken."""

    epoch = 0

    def __init__(self, broken=False):
        self.broken = broken

    def __len__(self):
        return 12

    def __getitem__(self, index):
        if self.broken and index == 5:
            raise KeyError(index)
        return np.array([index, self.epoch, dataloader.rng().integers(10**6)])

    def set_epoch(self, epoch):
        self.epoch = epoch


class Countdown:
    """A sampler with a state of its own."""

    left = 12

    def __iter__(self):
        while self.left:
            self.left -= 1
            yield self.left
        self.left = 12

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


def share(ranks):
    return DataLoader(Drawn(), 2, sampler=DistributedSampler(range(12), ranks, 1), seed=3)


LOADERS = {
    "torch": lambda: DataLoader(Drawn(), 3, True, num_workers=2, seed=3),
    "numpy": lambda: Loader(Drawn(), 3, True, seed=3),
    "unbatched": lambda: Loader(Drawn(), None, True, seed=3),
    "ranks": lambda: share(2),
    "replacing": lambda: Loader(Drawn(True), 1, sampler=Countdown(), on_error="replace", seed=3),
}


def stopped(name):
    """A loader that was left after two batches of epoch 4."""
    loader = LOADERS[name]()
    loader.set_epoch(4)
    with iter(loader) as batches:
        list(islice(batches, 2))
    return loader


def about_to_resume(name):
    loader = LOADERS[name]()
    loader.load_state_dict(stopped(name).state_dict())
    return loader


def two_epochs(loader):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "replaced sample")
        return [values(loader), values(loader)]


def loaders():
    yield from ((f"{name}, stopped", stopped(name)) for name in LOADERS if name != "replacing")
    yield from ((f"{name}, about to resume", about_to_resume(name)) for name in LOADERS)


def image_sets(folder):
    from torchvision import transforms as t

    index = folder / "train.txt"
    (folder / "names.txt").write_text("img/0.png cat\nimg/1.png pug\n")
    (folder / "text.txt").write_text("img/0.png a cat\nimg/1.png a pug\n")
    (folder / "masks.txt").write_text("img/0.png img/0.png\n")
    augment = Preprocess(8, crop="random_resized", flip=0.5, mean=0.5, std=0.2, channels="bgr")
    grey = Preprocess((8, 6), resize=9, crop="center", channels="gray", dtype="uint8", layout="hwc")
    fused = t.Compose([t.Resize(12), t.RandomCrop(8), t.ToTensor()])
    return {
        "augmented": ImageList(index, transform=augment),
        "grey": ImageListDataset(index, transform=grey, exif=False),
        "fused": ImageListDataset(index, transform=fused),
        "disk cache": ImageListDataset(index, transform=grey, cache=folder / "cache"),
        "memory cache": ImageListDataset(index, transform=grey, cache="memory"),
        "classes": ImageList(folder / "names.txt", transform=grey),
        "text": ImageList(folder / "text.txt", transform=grey, label="text"),
        "masks": ImageList(folder / "masks.txt", transform=augment, label="image"),
    }


def small_values(folder):
    loader = Loader(Drawn(True), 12, on_error="skip")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        list(loader)
    return {
        "index": dataloader.read_index(folder / "names.txt"),
        "stats": loader.stats(),
        "skipped": loader.skipped,
        "padded": dataloader.pad_collate([[1], [2, 3]]),
        "functions": [dataloader.rng, dataloader.get_worker_info, dataloader.default_collate],
        "stream": DataLoader(dataloader.ChainDataset([])),
    }


def dumps(value, folder):
    """Paths are stored without the folder, so that any other folder can take its place."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if type(item) is str and item.startswith(str(folder)):
                return (item.removeprefix(str(folder)),)

    Pickler(file := io.BytesIO(), 4).dump(value)
    return file.getvalue()


def load(name, folder, version=1):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, item):
            return str(folder) + item[0]

    return Unpickler(io.BytesIO((DATA / f"{name}-{version}.pickle").read_bytes())).load()


def write(folder):
    write_images(folder)
    torch.manual_seed(0)
    stored = {
        "images": image_sets(folder),
        "values": small_values(folder),
        "loaders": dict(loaders()),
    }
    for name, value in stored.items():
        (DATA / f"{name}-1.pickle").write_bytes(dumps(value, folder))
    results = {
        "states": {name: stopped(name).state_dict() for name in LOADERS},
        "batches": {name: two_epochs(pickle.loads(pickle.dumps(one))) for name, one in loaders()},
    }
    (DATA / "results-1.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    from tests.stored import cases  # Pickles must name this module, and not `__main__`.

    with tempfile.TemporaryDirectory() as folder:
        cases.write(Path(folder))
