"""Real projects' kinds of code against torch, with default settings and with `cache="memory"`.

Each case runs in a process of its own, and no two of its files are equal. A figure is the median
ratio of speeds over the turns, with the middle half. torch has the better of two prefetch depths.
"""

import gc
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from statistics import geometric_mean

import torch

import dataloader
from benchmarks import chart
from benchmarks.equality import give_the_same_epoch, same, verdict
from benchmarks.harness import Figures, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.workloads import WORKERS, listing

ROWS = 500
ROWS_OF_A_SHORT_EPOCH = 250


@dataclass(frozen=True)
class Result:
    default: Figures  # These two are speeds over torch's.
    cached: Figures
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
        return library.DataLoader(
            dataset, PROJECTS[title].batch_size, True, num_workers=WORKERS, **options
        )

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
        default=best.over(seconds["uncached"]),
        cached=best.over(seconds["cached"]),
        first_epoch=first["uncached"].over(first["cached"]),
        cache_bytes=loaders["cached"].stats().cache_bytes,
        is_equal=all(verdicts),
    )


def measure_without_workers(paths, turns):
    """torch's own threads may help or hinder, so each loader has the better of one and all."""
    from benchmarks.projects import PROJECTS
    from dataloader.torch.takeover import take_over

    def seconds_with(threads, loader):
        torch.set_num_threads(threads)
        return epoch_seconds(loader)

    def seeded_epoch(loader):
        torch.manual_seed(0)
        return list(loader)

    project = PROJECTS["cropped"]
    dataset = project.make(paths, list(range(len(paths))))
    theirs = torch.utils.data.DataLoader(dataset, project.batch_size, True)
    expected = seeded_epoch(theirs)
    take_over()  # This is what `dataloader run` does to a process.
    ours = torch.utils.data.DataLoader(dataset, project.batch_size, True)
    is_equal = same(seeded_epoch(ours), expected)
    counts = {1, torch.get_num_threads()}
    contenders = {
        (each, n): partial(seconds_with, n, each) for each in (theirs, ours) for n in counts
    }
    seconds = take_turns(contenders, turns)
    slow, quick = (
        min((seconds[each, n] for n in counts), key=attrgetter("median")) for each in (theirs, ours)
    )
    return slow.over(quick), is_equal


def report(rows, is_persistent, turns, folder, settings):
    from benchmarks.projects import PROJECTS

    workers = "persistent" if is_persistent else "new"
    columns = ["By default", "With the cache", "Its first epoch", "Its size", "Batches"]
    table = Table(f"{rows:,} images, {workers} workers", *columns)
    results = {}
    for title in settings.chosen(PROJECTS):
        paths = files_of(title, rows, folder, settings)
        result = in_own_process(measure, title, paths, is_persistent, turns)
        ratios = [result.default, result.cached, result.first_epoch]
        cells = [each.with_middle_half(".2f", "x") for each in ratios]
        table.row(title, *cells, f"{result.cache_bytes / 1e6:,.0f} MB", verdict(result.is_equal))
        results[PROJECTS[title].title] = [each.median for each in ratios]
    table.row(
        "Geometric mean",
        *(f"{geometric_mean(column):.2f}x" for column in zip(*results.values(), strict=True)),
    )
    return results


def files_of(title, rows, folder, settings):
    from benchmarks.projects import PROJECTS, write_files

    return write_files(PROJECTS[title].files, listing(settings.photos).paths, rows, folder)


def run(settings):
    turns = settings.turns or 7
    with tempfile.TemporaryDirectory() as folder:
        results = report(settings.rows or ROWS, True, turns, folder, settings)
        if settings.charts:
            chart.draw_projects(results, f"{settings.charts}/projects.png")
        if not settings.chosen(["cropped"]):
            return
        table = Table("cropped", "By default", "Batches")
        paths = files_of("cropped", ROWS_OF_A_SHORT_EPOCH, folder, settings)
        ratios, is_equal = in_own_process(measure_without_workers, paths, turns)
        table.row("No workers", ratios.with_middle_half(".2f", "x"), verdict(is_equal))
        result = in_own_process(measure, "cropped", paths, False, turns)
        title = f"New workers for {len(paths)} photos"
        table.row(title, result.default.with_middle_half(".2f", "x"), verdict(result.is_equal))
