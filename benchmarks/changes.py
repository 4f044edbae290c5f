"""What looking for changes adds to each loop of persistent workers, for 1.3 million rows."""

import statistics
import time

import numpy as np
import pandas as pd
import torch

from dataloader import DataLoader

ROWS = 1_300_000


class Row:
    def __init__(self, path, label):
        self.path, self.label = path, label


def pairs():
    return [(f"train/{row:08}.jpg", row % 1000) for row in range(ROWS)]


CASES = {
    "tuples, and a list of labels": lambda: (rows := pairs(), [label for _, label in rows]),
    "dicts": lambda: [{"path": path, "label": label} for path, label in pairs()],
    "objects": lambda: [Row(*pair) for pair in pairs()],
    "a dict by path": lambda: dict(pairs()),
    "an array and a tensor": lambda: (np.arange(ROWS), torch.arange(ROWS)),
    "a DataFrame": lambda: pd.DataFrame(pairs(), columns=["path", "label"]),
}


class Holding:
    def __init__(self, rows):
        self.rows, self.epoch = rows, 0

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index


def milliseconds(loader, change=False):
    loader.dataset.epoch += change
    start = time.perf_counter()
    list(loader)
    return (time.perf_counter() - start) * 1000


def added(make):
    """Each figure is our loop's time, less that of torch's loop on the same dataset."""
    dataset, found = Holding(make()), []
    for kind in (DataLoader, torch.utils.data.DataLoader):
        loader = kind(dataset, num_workers=2, persistent_workers=True)
        first = milliseconds(loader)
        later = ([milliseconds(loader, change) for _ in range(9)] for change in (False, True))
        found.append([first, *map(statistics.median, later)])
        del loader
    return [ours - theirs for ours, theirs in zip(*found, strict=True)]


if __name__ == "__main__":
    print("| Rows | First loop, ms | A later loop, ms | After a change elsewhere, ms |")
    print("|---" * 4 + "|")
    for name, make in CASES.items():
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in added(make))} |", flush=True)
