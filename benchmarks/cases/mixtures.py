"""A mixture of two lists of photos against one plain list, and the shares that it gives."""

from functools import partial

import numpy as np

from benchmarks.cases.everyday import tuned_seconds
from benchmarks.harness import Table, rotated, take_turns
from dataloader import (
    DataLoader,
    ImageListDataset,
    MixedDataset,
    Preprocess,
    ShardedStream,
    read_index,
)

WEIGHTS = [0.613, 0.3, 0.087]


def compare_speed(settings):
    rows = list(read_index(settings.photos))
    transform = Preprocess(224, crop="random_resized", flip=0.5, mean=0.45, std=0.22)
    images = partial(ImageListDataset, transform=transform)
    # Each dataset has every photo four times in an epoch.
    datasets = {
        "Plain": images(rows * 4),
        "Plain again": images(rows * 4),
        "Mixture": MixedDataset([images(rows), images(rows)], [3, 1], length=4 * len(rows)),
    }
    contenders = {name: partial(tuned_seconds, dataset) for name, dataset in datasets.items()}
    seconds = take_turns(contenders, settings.turns or 42, order=rotated, warm_up=1)
    table = Table("Dataset", "Samples/s", "Against plain")
    for name, own in seconds.items():
        ratio = seconds["Plain"].over(own).with_middle_half(".3f")
        table.row(name, f"{4 * len(rows) / own.median:,.0f}", ratio)


def compare_shares():
    parts = [[number] * size for number, size in enumerate((5000, 100, 900))]
    table = Table("Mixture of 1,000 samples", "Largest gap between a share and its weight")
    kinds = {"Map-style": parts, "Streams": [ShardedStream([part]) for part in parts]}
    for name, datasets in kinds.items():
        loader = DataLoader(MixedDataset(datasets, WEIGHTS, length=1000), 32, num_workers=2)
        shares = [np.bincount(np.concatenate(list(loader))) / 1000 for _ in range(10)]
        table.row(name, f"{np.abs(np.array(shares) - WEIGHTS).max():.2%}")


def run(settings):
    compare_speed(settings)
    compare_shares()
