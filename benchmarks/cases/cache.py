"""Real projects' kinds of code with `cache="memory"`, against torch and against no cache.

Each case runs in a process of its own, and no two of its files are equal. A figure is the median
ratio of speeds over the turns, with the middle half. torch has the better of two prefetch depths.
"""

import gc
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial

import torch

import dataloader
from benchmarks.equality import give_the_same_epoch, verdict
from benchmarks.harness import Figures, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.workloads import WORKERS, listing

BATCH = 25
ROWS_OF_PERSISTENT = 500


@dataclass(frozen=True)
class Result:
    over_torch: Figures
    over_uncached: Figures
    first_epoch: Figures  # This is its speed over that of a first epoch without a cache.
    cache_bytes: int
    is_equal: bool


def first_epoch_seconds(make, **options):
    gc.collect()  # An earlier loader's cache would be shared with this one.
    with make(dataloader, **options) as loader:
        seconds = epoch_seconds(loader)
        assert loader.stats().cached_share < 0.9
    return seconds


def measure(title, paths, is_persistent, turns):
    import cv2

    from benchmarks.projects import PROJECTS

    warnings.simplefilter("ignore", DeprecationWarning)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    dataset = PROJECTS[title].make(paths, list(range(len(paths))))

    def make(library, **options):
        options.update(persistent_workers=is_persistent, generator=torch.Generator().manual_seed(0))
        return library.DataLoader(dataset, BATCH, True, num_workers=WORKERS, **options)

    firsts = {
        "cached": partial(first_epoch_seconds, make, cache="memory"),
        "uncached": partial(first_epoch_seconds, make),
    }
    first = take_turns(firsts, turns)
    gc.collect()
    loaders = {
        "cached": make(dataloader, cache="memory"),
        "uncached": make(dataloader),
        2: make(torch.utils.data, prefetch_factor=2),
        4: make(torch.utils.data, prefetch_factor=4),
    }
    verdicts = [give_the_same_epoch(loaders.values()) for _ in range(2)]
    contenders = {name: partial(epoch_seconds, loader) for name, loader in loaders.items()}
    seconds = take_turns(contenders, turns)
    best = min(seconds[2], seconds[4], key=lambda each: each.median)
    return Result(
        over_torch=best.over(seconds["cached"]),
        over_uncached=seconds["uncached"].over(seconds["cached"]),
        first_epoch=first["uncached"].over(first["cached"]),
        cache_bytes=loaders["cached"].stats().cache_bytes,
        is_equal=all(verdicts),
    )


def report(rows, is_persistent, turns, settings):
    from benchmarks.projects import PROJECTS, write_files

    photos, _ = listing(settings.photos)
    workers = "persistent" if is_persistent else "new"
    columns = ["Against torch", "Against no cache", "The first epoch", "Cache", "Batches"]
    table = Table(f"{rows:,} images, {workers} workers", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for title in settings.chosen(PROJECTS):
            paths = write_files(PROJECTS[title].files, photos, rows, folder)
            result = in_own_process(measure, title, paths, is_persistent, turns)
            ratios = [result.over_torch, result.over_uncached, result.first_epoch]
            cells = [each.with_middle_half(".2f", "x") for each in ratios]
            size = f"{result.cache_bytes / 1e6:,.0f} MB"
            table.row(title, *cells, size, verdict(result.is_equal))


def run(settings):
    report(ROWS_OF_PERSISTENT, True, settings.turns or 7, settings)
    report(settings.rows or 4000, False, settings.turns or 3, settings)
