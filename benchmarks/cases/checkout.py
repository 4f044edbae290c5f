"""This checkout against another one of this library, to see what a change costs.

Build the other's C code first. Each library runs in processes of its own, with these benchmarks.
So all that this module imports uses only public names.
"""

import functools
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.cases import datasets, peers
from benchmarks.harness import (
    ROOT,
    Table,
    epoch_seconds,
    in_own_process,
    median_rate,
    own_process,
    take_turns,
)
from benchmarks.workloads import BATCH, WORKERS, count_images, given_works, listing, photo_transform

CACHED = {"cache": "memory"}


def own_dataset_rate(work):
    import torch

    from benchmarks.styles import Usual
    from dataloader import DataLoader

    torch.set_num_threads(1)
    dataset = Usual(*work.rows(), photo_transform(floats=True))
    options = {"num_workers": WORKERS, "persistent_workers": True, "backend": "process"}
    with DataLoader(dataset, BATCH, shuffle=True, **options) as loader:
        count_images(loader)
        return median_rate(partial(count_images, loader))


def measurements(works):
    """Each is a call that gives samples per second."""
    return {
        "photos": partial(peers.speed, works["photos"], "dataloader", {}),
        "photos, cached": partial(peers.speed, works["photos"], "dataloader, cached", CACHED),
        "digits": partial(peers.speed, works["digits"], "dataloader", {}),
        "own-dataset, photos": partial(own_dataset_rate, works["photos"]),
        "own-dataset, digits": partial(own_dataset_rate, works["digits"]),
        "one-sample batches": partial(datasets.speed, "dataloader", "one-sample batches", None, 4),
    }


def time_on_request():
    """For each line of input, with a style of `own-code` and its index, print an epoch's time."""
    import torch

    from benchmarks.cases.own_code import STYLES
    from dataloader import DataLoader

    @functools.lru_cache(1)
    def loader_of(line):
        title, index = line.rstrip("\n").split("\t")
        paths, labels = listing(index)
        dataset = STYLES[title].make(paths[: len(paths) // 4], labels[: len(paths) // 4])
        batch_size = 1 if "one-sample" in title else BATCH
        return DataLoader(dataset, batch_size, True, num_workers=WORKERS, persistent_workers=True)

    torch.set_num_threads(1)
    for line in sys.stdin:
        print(epoch_seconds(loader_of(line)), flush=True)


def request(child, title, index):
    print(title, index, sep="\t", file=child.process.stdin, flush=True)
    return float(child.process.stdout.readline())


def compare_styles(settings):
    """These differences are small, so two lasting processes take many short turns."""
    from benchmarks.cases.own_code import STYLES, index_of

    start = partial(own_process, time_on_request, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    table = Table("Your own dataset", "This is")
    with start() as this, start(checkout=settings.other) as other, TemporaryDirectory() as folder:
        for title in settings.chosen(STYLES):
            index = index_of(STYLES[title].files, folder, settings)
            children = {"this": this, "other": other}
            contenders = {
                name: partial(request, child, title, index) for name, child in children.items()
            }
            seconds = take_turns(contenders, 4 * (settings.turns or 7), warm_up=2)
            table.row(title, seconds["other"].over(seconds["this"]).with_middle_half(".2f", "x"))


def run(settings):
    compare_paths(settings)
    compare_styles(settings)


def compare_paths(settings):
    table = Table("Samples/s", "This", "Range", "Other", "Range", "This is")
    with given_works(settings) as works:
        calls = measurements(works)
        for name in settings.chosen(calls):
            measure = partial(in_own_process, calls[name].func, *calls[name].args)
            contenders = {
                "this": partial(measure, checkout=ROOT),
                "other": partial(measure, checkout=settings.other),
            }
            rates = take_turns(contenders, settings.turns or 7)
            cells = []
            for figures in rates.values():
                cells += [f"{figures.median:,.0f}", figures.range(",.0f")]
            table.row(name, *cells, f"{rates['this'].median / rates['other'].median:.2f}x")
