"""What a list of rows costs each worker over a shuffled epoch, against a `SharedList`."""

import numpy as np
import psutil

from benchmarks.harness import Stopwatch, Table, in_own_process
from dataloader import Loader, SharedList

ROWS = 10_000_000
BATCH = 1000


class Rows:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, label = self.rows[index]
        return len(path) + label


def private_megabytes(workers):
    return np.array([each.memory_full_info().uss for each in workers]) / 1e6


def epoch(kind, method, count):
    """Return the most private memory that a worker has after the epoch, and the epoch's seconds."""
    rows = ((f"train/{number % 1000}/{number:08}.jpg", number % 1000) for number in range(count))
    dataset = Rows(SharedList(rows) if kind == "SharedList" else list(rows))
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    with Loader(dataset, BATCH, shuffle=True, **options) as loader:
        watch = Stopwatch()
        assert sum(map(len, loader)) == count
        seconds = watch.seconds()
        children = psutil.Process().children()
        workers = [each for each in children if "resource_tracker" not in " ".join(each.cmdline())]
        assert len(workers) == 2
        return private_megabytes(workers).max(), seconds


def run(settings):
    count = settings.rows or ROWS
    table = Table("Rows", "Workers", "MB added to each", "Seconds")
    for kind in ("list", "SharedList"):
        for method in ("fork", "spawn"):
            # A worker of a dataset with hardly any rows shows what is not the rows' doing.
            bare, _ = in_own_process(epoch, kind, method, 20 * BATCH)
            full, seconds = in_own_process(epoch, kind, method, count)
            table.row(kind, method, f"{full - bare:,.1f}", f"{seconds:.1f}")
