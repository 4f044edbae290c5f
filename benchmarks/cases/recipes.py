"""Whole recipes, in three kinds of dataset, against torch, DALI and albumentations.

Each recipe runs in a process of its own. Its loaders keep their two workers and take turns. A
figure is the median ratio to torch's speed in the same turn, and each peer has its best setting.
"""

import os
import statistics
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torchvision.datasets import ImageFolder

import dataloader
from benchmarks.equality import give_the_same_epoch, verdict
from benchmarks.harness import Entry, Stopwatch, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.peers import installed
from benchmarks.peers.recipes import COMPARED, PEERS
from benchmarks.recipes import OTHER_RECIPES, RECIPES, Views
from benchmarks.styles import Usual
from benchmarks.workloads import BATCH, WORKERS, listing

SAMPLES = BATCH * WORKERS * 8
OURS = ("Usual", "ImageListDataset", "ImageFolder")
ALL_RECIPES = RECIPES | OTHER_RECIPES


@dataclass(frozen=True)
class Result:
    torch_rate: float
    ratios: dict[str, float]
    trial_seconds: float
    is_equal: bool


def first_sample(transform, path):
    """In a new process, this many seconds go almost wholly to translating and to trials."""
    watch = Stopwatch()
    image = dataloader.open_image(path).convert("RGB")
    for each in transform.transforms if isinstance(transform, Views) else [transform]:
        dataloader.fuse(each)(image)
    return watch.seconds()


def make_loader(library, dataset, **options):
    options.update(persistent_workers=True, generator=torch.Generator().manual_seed(0))
    return library.DataLoader(dataset, BATCH, True, num_workers=WORKERS, **options)


def warm_peers(names, recipe, rows):
    epochs = {}
    # DALI comes last, so that no worker is forked beside its threads.
    for name in reversed(names):
        for setting in PEERS[name].settings:
            epoch = PEERS[name].make(recipe, rows.paths, rows.labels, **setting)
            epoch()
            epochs[Entry(name, setting)] = epoch
    return epochs


def fastest_of_each(seconds):
    best = {}
    for entry, figures in seconds.items():
        if entry.loader not in best or figures.median < best[entry.loader].median:
            best[entry.loader] = figures
    return best


def measure(recipe, folder, peers, turns):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    torch.set_num_threads(1)
    index = f"{folder}/index.txt"
    rows = listing(index)
    transform = ALL_RECIPES[recipe]()
    trial_seconds = first_sample(transform, rows.paths[0])
    datasets = {
        "Usual": Usual(rows.paths, rows.labels, transform),
        "ImageListDataset": dataloader.ImageListDataset(index, transform=transform),
        "ImageFolder": ImageFolder(folder, transform),
    }
    loaders = {}
    for depth in (2, 4):
        entry = Entry("torch", {"prefetch_factor": depth})
        loaders[entry] = make_loader(torch.utils.data, datasets["Usual"], **entry.setting)
    for name in OURS:
        loaders[Entry(name, {})] = make_loader(dataloader, datasets[name])
    is_equal = give_the_same_epoch(loaders.values())

    contenders = {entry: partial(epoch_seconds, loader) for entry, loader in loaders.items()}
    if recipe in COMPARED:
        contenders |= warm_peers(peers, recipe, rows)
    best = fastest_of_each(take_turns(contenders, turns))
    base = best.pop("torch")
    return Result(
        torch_rate=len(rows.paths) / base.median,
        ratios={name: base.over(seconds).median for name, seconds in best.items()},
        trial_seconds=trial_seconds,
        is_equal=is_equal,
    )


def lay_out(folder, index):
    """Link the photos into folders of classes, and list them in `ImageFolder`'s order."""
    paths = listing(index).paths
    names = [f"{row * 8 // SAMPLES}/{row:05}.jpg" for row in range(SAMPLES)]
    for row, name in enumerate(names):
        link = Path(folder, name)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(paths[row % len(paths)])
    rows = "".join(f"{name} {name[0]}\n" for name in names)
    Path(folder, "index.txt").write_text(rows, encoding="utf-8")


def cells_of(result):
    ratios = {name: f"{ratio:.2f}x" for name, ratio in result.ratios.items()}
    return [
        f"{result.torch_rate:,.0f}",
        *(ratios.get(name, "") for name in (*OURS, *PEERS)),
        f"{result.trial_seconds:.2f} s",
        verdict(result.is_equal),
    ]


def run(settings):
    peers = installed(PEERS)
    table = Table("Recipe", "torch, samples/s", *OURS, *PEERS, "Trials", "Batches")
    counted = {}
    with tempfile.TemporaryDirectory() as folder:
        lay_out(folder, settings.photos)
        for recipe in settings.chosen(ALL_RECIPES):
            result = in_own_process(measure, recipe, folder, peers, settings.turns or 7)
            table.row(recipe, *cells_of(result))
            if recipe in RECIPES:
                counted[recipe] = result
    if not counted:
        return
    means = [
        statistics.geometric_mean(result.ratios[name] for result in counted.values())
        for name in OURS
    ]
    title = f"Geometric mean of the first {len(counted)}"
    table.row(title, "", *(f"{mean:.2f}x" for mean in means))
