"""This checkout against another one of this library, to see what a change costs.

Build the other's C code first. Each measurement has a process of its own, which runs these
benchmarks on one of the two libraries. So all that this module imports uses only public names.
"""

from functools import partial

from benchmarks.cases import datasets, peers
from benchmarks.harness import ROOT, Table, in_own_process, median_rate, take_turns
from benchmarks.workloads import BATCH, WORKERS, count_images, given_works, photo_transform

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


def run(settings):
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
