"""Whole recipes, in three kinds of dataset, against torch, DALI and albumentations.

Each recipe runs in a process of its own. Its loaders keep their two workers and take turns. A
figure is the median ratio to torch's speed in the same turn, and each peer has its best setting.
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torchvision.datasets import ImageFolder

import dataloader
from benchmarks import chart
from benchmarks.harness import in_own_process
from benchmarks.own_code import same, seconds, take_turns
from benchmarks.recipe_peers import COMPARED, PEERS
from benchmarks.recipes import OTHER_RECIPES, RECIPES, Views
from benchmarks.styles import Usual
from benchmarks.workloads import BATCH, WORKERS, Work

SAMPLES = BATCH * WORKERS * 8
OURS = ("Usual", "ImageListDataset", "ImageFolder")


def first_sample(transform, path):
    """In a new process, this many seconds go almost wholly to translating and to trials."""
    start = time.perf_counter()
    image = dataloader.open_image(path).convert("RGB")
    for each in transform.transforms if isinstance(transform, Views) else [transform]:
        dataloader.fuse(each)(image)
    return time.perf_counter() - start


def measure(recipe, folder, turns):
    """Return torch's speed, each other loader's ratio to that, the trials' time, and equality."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    torch.set_num_threads(1)
    paths, labels = Work(recipe, index := f"{folder}/index.txt").rows()
    transform = {**RECIPES, **OTHER_RECIPES}[recipe]()
    trials = first_sample(transform, paths[0])
    usual = Usual(paths, labels, transform)
    listed = dataloader.ImageListDataset(index, transform=transform)

    def make(library, dataset, **options):
        options.update(persistent_workers=True, generator=torch.Generator().manual_seed(0))
        return library.DataLoader(dataset, BATCH, True, num_workers=WORKERS, **options)

    ours = [make(dataloader, each) for each in (usual, listed, ImageFolder(folder, transform))]
    theirs = [make(torch.utils.data, usual, prefetch_factor=depth) for depth in (2, 4)]
    differing = sum(not same(a, b) for a, *rest in zip(*theirs, *ours, strict=True) for b in rest)

    epochs = [("torch", partial(seconds, loader)) for loader in theirs]
    epochs += [(name, partial(seconds, loader)) for name, loader in zip(OURS, ours, strict=True)]
    # DALI comes last, so that no worker is forked beside its threads.
    for name, (peer, settings) in reversed(PEERS.items()) if recipe in COMPARED else ():
        for setting in settings:
            epochs.append((name, epoch := peer(recipe, paths, labels, **setting)))
            epoch()
    times = take_turns(epochs, lambda each: each[1](), turns)
    slowest_first = sorted(times.items(), key=lambda item: -statistics.median(item[1]))
    best = {name: spent for (name, _), spent in slowest_first}
    base = best.pop("torch")
    ratios = {
        name: statistics.median(a / b for a, b in zip(base, spent, strict=True))
        for name, spent in best.items()
    }
    return len(paths) / statistics.median(base), ratios, trials, not differing


def lay_out(folder, index):
    """Link the photos into folders of classes, and list them in `ImageFolder`'s order."""
    paths, _ = Work("photos", index).rows()
    names = [f"{row * 8 // SAMPLES}/{row:05}.jpg" for row in range(SAMPLES)]
    for row, name in enumerate(names):
        (link := Path(folder, name)).parent.mkdir(exist_ok=True)
        link.symlink_to(paths[row % len(paths)])
    rows = "".join(f"{name} {name[0]}\n" for name in names)
    Path(folder, "index.txt").write_text(rows, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="an index file of JPEG files")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--only", default="", help="run the recipes whose name contains this")
    parser.add_argument("--chart", metavar="PNG", help="where to draw `Usual` against torch")
    arguments = parser.parse_args()

    columns, means, drawn = (*OURS, *PEERS), {name: [] for name in OURS}, {}
    print(f"| Recipe | torch, samples/s | {' | '.join(columns)} | Trials | Batches |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        lay_out(folder, arguments.index)
        for recipe in (name for name in (*RECIPES, *OTHER_RECIPES) if arguments.only in name):
            rate, ratios, trials, equal = in_own_process(measure, recipe, folder, arguments.turns)
            cells = [f"{ratios[name]:.2f}x" if name in ratios else "" for name in columns]
            cells += [f"{trials:.2f} s", "Equal" if equal else "DIFFER"]
            print(f"| {recipe} | {rate:,.0f} | {' | '.join(cells)} |", flush=True)
            for name in OURS if recipe in RECIPES else ():
                means[name].append(ratios[name])
                drawn[recipe] = rate, ratios["Usual"]
    if count := len(means["Usual"]):
        cells = [f"{statistics.geometric_mean(each):.2f}x" for each in means.values()]
        print(f"| Geometric mean of the first {count} | | {' | '.join(cells)} | | | | |")
        if arguments.chart:
            chart.draw_recipes(drawn, arguments.chart)


if __name__ == "__main__":
    main()
