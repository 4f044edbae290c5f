"""One object of each public class. Running this file writes `data/public-N.pickle` and its twin.

Version 1 was written by commit 8676594. A file that is there must never be written again.
"""

import shutil
import sys
import tempfile
import warnings
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torchvision import transforms

import dataloader as ours
from dataloader import vision
from tests.images import noise, write_images
from tests.stored import cases

LENGTHS = [3, 9, 4, 8, 2, 7]


class Captioned(ours.ImageListDataset):
    """It has private attributes of its own, and holds one of our columns."""

    def __init__(self, index):
        super().__init__(index, transform=ours.Preprocess(4))
        self._caption = "a picture"
        self.names = self.paths

    def __getitem__(self, row):
        return (*super().__getitem__(row), self._caption, Path(self.names[row]).name)


class WithHandle(ours.ImageListDataset):
    """It makes and takes its own state, as datasets with an open file do."""

    def __getstate__(self):
        return {**vars(self), "handle": None}

    def __setstate__(self, state):
        vars(self).update(state)


class SelfMadeLoader(ours.DataLoader):
    def __getstate__(self):
        return {**super().__getstate__(), "extra": 1}


def prepare(folder):
    write_images(folder)
    for name in ("a.tar", "a.zip", "a.parquet", "list.txt"):
        shutil.copy(cases.DATA / "storage-1" / name, folder)
    return folder


def stopped(loader):
    loader.set_epoch(2)
    with iter(loader) as batches:
        next(batches)
    loader.load_state_dict(loader.state_dict())
    return loader


def of_any_front(front, name, folder):
    steps = ours.Preprocess((6, 4), resize=8, crop="center", mean=0.4, dtype="float16", draft=True)
    images = getattr(front, "ImageListDataset", None) or front.ImageList
    return {
        f"{name} images": images(
            folder / "train.txt", transform=steps, extra="index", alpha="drop"
        ),
        f"{name} archive": images(folder / "list.txt", folder / "a.zip", steps, cache=folder / "c"),
        f"{name} tar": front.ShardDataset(folder / "a.tar", steps, cache="memory"),
        f"{name} parquet": front.ShardDataset(folder / "a.parquet", steps, label=["label"]),
        f"{name} blocks": front.BlockShuffleSampler(range(9), 2, num_replicas=2, rank=1, seed=3),
        f"{name} buckets": front.BucketBatchSampler(LENGTHS, 2, seed=3),
        f"{name} sharded": front.ShardedSampler(cases.Countdown(), 2, 1),
    }


def with_torch(folder):
    rows = ours.TensorDataset(torch.arange(6))
    failing = ours.Loader(cases.Drawn(broken=True), 12, on_error="skip")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        list(failing)
    boxes = [{"path": "img/0.png", "x1": 1, "y1": 2, "x2": 9, "y2": 8, "class": "cat"}]
    keys = ours.ShardedSampler(range(6), 2, 0)
    return {
        **of_any_front(ours, "torch", folder),
        **of_any_front(vision, "numpy", folder),
        "boxes": vision.ImageList(boxes, folder, ours.Preprocess(4), label="boxes"),
        "texts": vision.ImageList(
            [("img/0.png", "a cat")], folder, ours.Preprocess(4), label="text"
        ),
        "subclass": Captioned(folder / "train.txt"),
        "own state": WithHandle(folder / "list.txt", folder / "a.tar", ours.Preprocess(4)),
        "rows": rows,
        "stack": ours.StackDataset(rows, rows),
        "concatenation": ours.ConcatDataset([rows, ours.Subset(rows, [4, 1])]),
        "chain": ours.DataLoader(ours.ChainDataset([])),
        "batches": ours.BatchSampler(ours.SequentialSampler(rows), 4, False),
        "random": ours.RandomSampler(rows),
        "subset": ours.SubsetRandomSampler([5, 2, 3]),
        "weighted": ours.WeightedRandomSampler([1, 5, 2], 4),
        "distributed": ours.DistributedSampler(rows, 2, 1),
        "torch loader": stopped(ours.DataLoader(rows, 2, True, num_workers="auto", seed=1)),
        "shared out": ours.DataLoader(rows, batch_sampler=ours.BatchSampler(keys, 2, False)),
        "own loader": stopped(SelfMadeLoader(rows, 2, True, seed=1)),
        "numpy loader": stopped(ours.Loader(range(6), 2, True, seed=1)),
        "index": ours.read_index(folder / "train.txt"),
        "paths": ours.read_index(folder / "train.txt").paths,
        "fused": ours.fuse(transforms.Compose([transforms.CenterCrop(4), transforms.ToTensor()])),
        "padded": ours.pad_collate([[1], [2, 3]]),
        "skipped": failing.skipped,
        "stats": failing.stats(),
        "functions": [ours.fuse, ours.open_image, ours.read_index, ours.rng, ours.get_worker_info],
    }


def with_paddle(folder):
    front = import_module("dataloader.paddle")
    rows = front.TensorDataset([import_module("paddle").arange(6)])
    loader = stopped(front.DataLoader(range(6), batch_size=2, shuffle=True, seed=1))
    loader.places = None  # Paddle cannot pickle its places.
    return {
        **of_any_front(front, "paddle", folder),
        "compose": front.ComposeDataset([range(3), range(3)]),
        "concatenation": front.ConcatDataset([rows, front.Subset(rows, [4, 1])]),
        "batches": front.BatchSampler(range(6), batch_size=4),
        "distributed": front.DistributedBatchSampler(range(6), 2, 2, 1, shuffle=True),
        "random": front.RandomSampler(range(6)),
        "subset": front.SubsetRandomSampler([5]),
        "weighted": front.WeightedRandomSampler([1, 5, 2], 4),
        "loader": loader,
    }


KINDS = {"public": with_torch, "public-paddle": with_paddle}


def behaviour(value):
    """Describe what an object gives, whichever kind it is."""
    torch.manual_seed(0)
    np.random.seed(0)
    if hasattr(value, "bottleneck"):
        return value.path, value.samples
    if callable(value) and not hasattr(value, "__len__"):
        return value(noise(9, 7)).tolist()
    return [
        repr(item)
        for item in islice(
            map(value.__getitem__, range(len(value))) if is_indexed(value) else value, 20
        )
    ]


def is_indexed(value):
    return hasattr(value, "__getitem__")


def write(folder, version):
    prepare(folder)
    for name, make in KINDS.items():
        with open(cases.DATA / f"{name}-{version}.pickle", "xb") as file:
            file.write(cases.dumps(make(folder), folder))


if __name__ == "__main__":
    from tests.stored import public_cases  # Pickles must name this module, and not `__main__`.

    with tempfile.TemporaryDirectory() as folder:
        public_cases.write(Path(folder), version=sys.argv[1])
