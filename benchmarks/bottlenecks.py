"""Whether `stats()` names a planted bottleneck in a user's dataset, and what its timing costs."""

import argparse
import io
import math
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image, ImageFilter
from torchvision import transforms as t
from torchvision.transforms import v2

from dataloader import DataLoader, read_index
from dataloader.workers import timing


class Photos:
    def __init__(self, paths, transform, open=str):
        self.paths, self.transform, self.open = paths, transform, open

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


def name_bottlenecks(paths, folder):
    large = [str(folder / f"{n}.jpg") for n in range(8)]
    for path, copy in zip(paths, large, strict=False):
        Image.open(path).convert("RGB").resize((2400, 1800)).save(copy, quality=95)
    cases = {
        "Storage": ("read", Photos(paths, recipe(), SlowDisk().read), None, 0),
        "Decoding": ("decode", Photos(large * 16, recipe()), None, 0),
        "One step": ("Median", Photos(paths, recipe(Median())), None, 0),
        "Collation": ("collate", Photos(paths, recipe()), slow_collate, 0),
        "The loop": ("loop", Photos(paths, recipe()), None, 0.2),
    }
    print("| Planted | Workers | Named | Right | Advice |\n|---|---|---|---|---|")
    for title, (expected, dataset, collate_fn, pause) in cases.items():
        for workers in (2, 0):
            loader = DataLoader(dataset, 16, num_workers=workers, collate_fn=collate_fn)
            for _ in loader:
                time.sleep(pause)
            found = loader.stats()
            cells = title, workers, found.bottleneck, found.bottleneck == expected, found.advice
            print(f"| {' | '.join(map(str, cells))} |")


def timing_cost(dataset, batch_size, batches):
    """Three loaders make the same batches in turn. Only the first times its samples."""
    least, spent = timing._LEAST_CREDIT, [0.0] * 3
    loops = [DataLoader(dataset, batch_size, shuffle=True, seed=0).cycle() for _ in spent]
    for turn in range(-3, batches):
        for at in (turn % 3, (turn + 1) % 3, (turn + 2) % 3):
            timing._LEAST_CREDIT, start = math.inf if at else least, time.thread_time()
            next(loops[at])
            spent[at] += (time.thread_time() - start) * (turn >= 0)
    timing._LEAST_CREDIT = least
    return spent[0] / spent[1] - 1, spent[2] / spent[1] - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="INDEX")
    paths = list(read_index(parser.parse_args().photos).paths)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        name_bottlenecks(paths, Path(folder))
    print("\n| Dataset | Timing adds | Two untimed loaders differ by |\n|---|---|---|")
    for title, *case in (
        ("Photos, v1", Photos(paths, recipe()), 4, 900),
        ("Photos, v2", Photos(paths, recipe(home=v2)), 4, 900),
        ("Rows of a tensor", torch.zeros(10_000, 16), 64, 6000),
    ):
        print("| {} | {:+.2%} | {:+.2%} |".format(title, *timing_cost(*case)))


if __name__ == "__main__":
    main()
