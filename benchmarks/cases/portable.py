"""The route of macOS and Windows, taken on Linux: spawned workers, and nothing that only Linux has.

Its speed is compared with that of the usual route, which has forked workers. A figure is the median
over the turns, with the middle half.
"""

import os
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import torch

import dataloader
from benchmarks.cases.projects import ROWS, files_of
from benchmarks.equality import give_the_same_epoch, verdict
from benchmarks.harness import (
    ProcessStopwatch,
    Table,
    epoch_seconds,
    in_own_process,
    take_turns,
)
from benchmarks.workloads import BATCH, WORKERS
from dataloader.core.system import PORTABLE

USUAL = "Forked, the usual route"
SPAWNED = "Spawned, the portable route"
# Each has its library, its way to start workers, and the value of the variable.
WAYS = {
    USUAL: (dataloader, "fork", ""),
    SPAWNED: (dataloader, "spawn", "1"),
    "From the fork server": (dataloader, "forkserver", ""),
    "torch, spawned": (torch.utils.data, "spawn", ""),
}


@dataclass(frozen=True)
class Epoch:
    seconds: float
    own_seconds: float  # The training process has a core for this long.


class OnRoute:
    """A loader whose loops see the variable."""

    def __init__(self, way, dataset, batch_size, is_persistent):
        library, method, self._portable = WAYS[way]
        self._loader = library.DataLoader(
            dataset,
            batch_size,
            shuffle=True,
            num_workers=WORKERS,
            multiprocessing_context=method,
            persistent_workers=is_persistent,
            generator=torch.Generator().manual_seed(0),
        )

    def __iter__(self):
        os.environ[PORTABLE] = self._portable
        return iter(self._loader)

    def epoch(self):
        watch = ProcessStopwatch()
        return Epoch(epoch_seconds(self), watch.seconds())


def measure(title, paths, ways, turns, batch_size=None, is_persistent=True):
    from benchmarks.projects import PROJECTS

    warnings.simplefilter("ignore", DeprecationWarning)
    torch.set_num_threads(1)
    project = PROJECTS[title]
    dataset = project.make(paths, list(range(len(paths))))
    size = batch_size or project.batch_size
    loaders = {way: OnRoute(way, dataset, size, is_persistent) for way in ways}
    is_equal = give_the_same_epoch(loaders.values())
    contenders = {way: loader.epoch for way, loader in loaders.items()}
    return take_turns(contenders, turns, warm_up=int(is_persistent)), is_equal


def speed(found, way):
    return found[USUAL].field("seconds").over(found[way].field("seconds"))


def report_cropped(paths, turns):
    batches = len(paths) // BATCH
    apart = partial(in_own_process, measure, "cropped", paths, list(WAYS))
    found, is_equal = apart(3 * turns, BATCH)
    anew, is_still_equal = apart(1, BATCH, False)
    columns = ["Of the usual speed", "The loop's ms for a batch", "Seconds, with new workers"]
    table = Table(f"cropped, {len(paths):,} photos", *columns, "Batches")
    for way, epochs in found.items():
        table.row(
            way,
            speed(found, way).with_middle_half(".2f", "x"),
            f"{1000 * epochs.field('own_seconds').median / batches:.1f}",
            f"{anew[way].field('seconds').median:.1f}",
            verdict(is_equal and is_still_equal),
        )


def run(settings):
    from benchmarks.projects import PROJECTS

    turns = settings.turns or 7
    with tempfile.TemporaryDirectory() as folder:
        if settings.chosen(["cropped"]):
            report_cropped(files_of("cropped", 16 * BATCH, folder, settings), turns)
        table = Table(SPAWNED, "Of the usual speed", "Batches")
        medians = []
        for title in settings.chosen(PROJECTS):
            paths = files_of(title, settings.rows or ROWS, folder, settings)
            found, is_equal = in_own_process(measure, title, paths, [USUAL, SPAWNED], turns)
            ratios = speed(found, SPAWNED)
            table.row(title, ratios.with_middle_half(".2f", "x"), verdict(is_equal))
            medians.append(ratios.median)
        table.row("Geometric mean", f"{geometric_mean(medians):.2f}x")
