"""Whether `stats()` names a planted bottleneck in a user's dataset."""

import io
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image, ImageFilter
from torchvision import transforms as t
from torchvision.transforms import v2

from benchmarks.harness import Table
from benchmarks.workloads import listing
from dataloader import DataLoader


class Photos:
    def __init__(self, paths, transform, open=str):
        self.paths = paths
        self.transform = transform
        self.open = open

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.transform(Image.open(self.open(self.paths[row])).convert("RGB"))


class SlowDisk:
    def read(self, path):
        time.sleep(0.02)
        return io.BytesIO(Path(path).read_bytes())


class Median:
    def __call__(self, image):
        return image.filter(ImageFilter.MedianFilter(3))


def slow_collate(samples):
    return torch.stack(samples).sort().values


def recipe(*planted, home=t):
    ending = [t.ToTensor()] if home is t else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    steps = [home.RandomResizedCrop(224), home.ColorJitter(0.4, 0.4, 0.4), *planted, *ending]
    return home.Compose([*steps, home.Normalize([0.45] * 3, [0.22] * 3)])


@dataclass(frozen=True)
class Planted:
    expected: str
    dataset: Photos
    collate_fn: Callable | None = None
    pause: float = 0


def plant(paths, folder):
    large = [f"{folder}/{number}.jpg" for number in range(8)]
    for path, copy in zip(paths, large, strict=False):
        Image.open(path).convert("RGB").resize((2400, 1800)).save(copy, quality=95)
    return {
        "Storage": Planted("read", Photos(paths, recipe(), SlowDisk().read)),
        "Decoding": Planted("decode", Photos(large * 16, recipe())),
        "One step": Planted("Median", Photos(paths, recipe(Median()))),
        "Collation": Planted("collate", Photos(paths, recipe()), collate_fn=slow_collate),
        "The loop": Planted("loop", Photos(paths, recipe()), pause=0.2),
    }


def stats_of(planted, workers):
    loader = DataLoader(planted.dataset, 16, num_workers=workers, collate_fn=planted.collate_fn)
    for _ in loader:
        time.sleep(planted.pause)
    return loader.stats()


def run(settings):
    torch.set_num_threads(1)
    table = Table("Planted", "Workers", "Named", "Right", "Advice")
    with tempfile.TemporaryDirectory() as folder:
        planted = plant(listing(settings.photos).paths, folder)
        for title in settings.chosen(planted):
            for workers in (2, 0):
                found = stats_of(planted[title], workers)
                is_right = found.bottleneck == planted[title].expected
                table.row(title, workers, found.bottleneck, is_right, found.advice)
