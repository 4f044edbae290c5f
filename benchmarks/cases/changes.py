"""What looking for changes adds to each loop of persistent workers, for 1.3 million rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import Table, epoch_seconds, take_turns
from dataloader import DataLoader


class Row:
    def __init__(self, path, label):
        self.path = path
        self.label = label


def pairs(count):
    return [(f"train/{row:08}.jpg", row % 1000) for row in range(count)]


def pairs_and_labels(count):
    rows = pairs(count)
    return rows, [label for _, label in rows]


CONTAINERS = {
    "tuples, and a list of labels": pairs_and_labels,
    "dicts": lambda count: [{"path": path, "label": label} for path, label in pairs(count)],
    "objects": lambda count: [Row(*pair) for pair in pairs(count)],
    "a dict by path": lambda count: dict(pairs(count)),
    "an array and a tensor": lambda count: (np.arange(count), torch.arange(count)),
    "a DataFrame": lambda count: pd.DataFrame(pairs(count), columns=["path", "label"]),
}


class Holding:
    def __init__(self, rows):
        self.rows = rows
        self.epoch = 0

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index


@dataclass(frozen=True)
class LoopSeconds:
    first: float
    later: float
    changed: float


def seconds_after_a_change(loader):
    loader.dataset.epoch += 1
    return epoch_seconds(loader)


def time_loops(kind, dataset, turns):
    loader = kind(dataset, num_workers=2, persistent_workers=True)
    first = epoch_seconds(loader)
    # The loops without a change all come before the first change, which may alter later loops.
    later = take_turns({"loop": partial(epoch_seconds, loader)}, turns)
    changed = take_turns({"loop": partial(seconds_after_a_change, loader)}, turns)
    return LoopSeconds(first=first, later=later["loop"].median, changed=changed["loop"].median)


def run(settings):
    """Each figure is our loop's time, less that of torch's loop on the same dataset."""
    turns = settings.turns or 9
    table = Table("Rows", "First loop, ms", "A later loop, ms", "After a change elsewhere, ms")
    for name in settings.chosen(CONTAINERS):
        dataset = Holding(CONTAINERS[name](settings.rows or 1_300_000))
        ours = time_loops(DataLoader, dataset, turns)
        theirs = time_loops(torch.utils.data.DataLoader, dataset, turns)
        del dataset  # Its memory would slow the next forks.
        added = [
            ours.first - theirs.first,
            ours.later - theirs.later,
            ours.changed - theirs.changed,
        ]
        table.row(name, *(f"{seconds * 1000:.0f}" for seconds in added))
