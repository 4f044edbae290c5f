"""Datasets that open their own images: against torch, and with `fuse` on against off.

Each case runs in a process of its own. Its loaders keep their two workers and take turns, and a
figure is the median ratio of their speeds, with the middle half.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms as t
from torchvision.transforms import v2

import dataloader
from benchmarks import styles
from benchmarks.contenders import photo_transform
from benchmarks.datasets import Ready
from benchmarks.harness import in_own_process
from benchmarks.workloads import BATCH, MEAN, SIZE, STD, WORKERS, Work

# The photos are saved again in these ways. Each has a suffix and the options for Pillow.
COPIES = {
    "tiff": ("tif", {}),
    "webp": ("webp", {}),
    "png": ("png", {"compress_level": 1}),
    "progressive": ("jpg", {"progressive": True}),
}


def usual(style):
    return partial(style, transform=photo_transform(floats=True))


def with_v2():
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    steps = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), *floats])
    return partial(styles.Usual, transform=steps)


def opened(transform):
    return partial(styles.Opened, transform=transform)


def ready(size, *shape):
    return lambda paths, labels: Ready(size, *shape)


# Each case has its files, and a function from their paths and labels to a dataset.
AGAINST_TORCH = {
    "Usual": ("photos", usual(styles.Usual)),
    "Guarded": ("photos", usual(styles.Guarded)),
    "InMemory": ("photos", usual(styles.InMemory)),
    "ByHand": ("photos", styles.ByHand),
    "Functional": ("photos", styles.Functional),
    "Usual, with v2 transforms": ("photos", with_v2()),
    "Digits by hand": ("digits", styles.digits_by_hand),
}
ON_AGAINST_OFF = {
    "No images": ("digits", ready(25_600, 16)),
    "No images, one-sample batches": ("digits", ready(1000, 16)),
    "Only the header": ("digits", opened(styles.header_only)),
    "TIFF": ("tiff", usual(styles.Usual)),
    "WebP": ("webp", usual(styles.Usual)),
    "Progressive JPEG": ("progressive", usual(styles.Usual)),
    "Every pixel of a JPEG": ("photos", opened(styles.every_pixel)),
    "Every pixel of a progressive JPEG": ("progressive", opened(styles.every_pixel)),
    "Every pixel of a PNG": ("png", opened(styles.every_pixel)),
    "Every pixel of a TIFF": ("tiff", opened(styles.every_pixel)),
    "Every pixel of a WebP": ("webp", opened(styles.every_pixel)),
    "Every pixel of a digit": ("digits", opened(styles.every_pixel)),
    "A crop of a digit": ("digits", opened(styles.small_crop)),
    "Grey digits through `ToTensor`": ("digits", opened(t.Compose([t.ToTensor()]))),
    "`rotate` of a whole photo": ("photos", opened(styles.rotated)),
    "`thumbnail`": ("photos", opened(styles.thumbnail)),
    "144 tiles of a photo": ("photos", opened(styles.tiles)),
}


def same(a, b):
    if isinstance(a, torch.Tensor):
        return a.dtype == b.dtype and torch.equal(a, b)
    if isinstance(a, dict):
        return list(a) == list(b) and same(list(a.values()), list(b.values()))
    return len(a) == len(b) and all(map(same, a, b)) if isinstance(a, list | tuple) else a == b


def seconds(loader):
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def take_turns(rivals, timed, turns):
    """Return each rival's seconds in each turn. Every other turn is reversed, against drift."""
    times = {rival: [] for rival in rivals}
    for turn in range(turns):
        for rival in rivals[:: -1 if turn % 2 else 1]:
            times[rival].append(timed(rival))
    return times


def measure(case, index, turns):
    """Return our samples per second, the other side's, the quartiles of the ratio, and equality."""
    torch.set_num_threads(1)
    paths, labels = Work(case, index).rows()
    rows = len(paths) // (1 if case in AGAINST_TORCH else 4)  # Shorter turns see less drift.
    dataset = {**AGAINST_TORCH, **ON_AGAINST_OFF}[case][1](paths[:rows], labels[:rows])

    def make(library, **options):
        batch_size = 1 if "one-sample" in case else BATCH
        options.update(persistent_workers=True, generator=torch.Generator().manual_seed(0))
        return library.DataLoader(dataset, batch_size, True, num_workers=WORKERS, **options)

    ours = make(dataloader)
    if case in AGAINST_TORCH:
        others = [make(torch.utils.data, prefetch_factor=depth) for depth in (2, 4)]
    else:
        others = [make(dataloader, fuse=False)]
    differing = sum(not same(a, b) for a, *rest in zip(ours, *others, strict=True) for b in rest)
    times = take_turns([ours, *others], seconds, turns)
    best = min(others, key=lambda loader: statistics.median(times[loader]))
    ratios = [theirs / mine for theirs, mine in zip(times[best], times[ours], strict=True)]
    rates = [len(dataset) / statistics.median(times[loader]) for loader in (ours, best)]
    return *rates, statistics.quantiles(ratios, n=4), not differing


def write_index(folder, kind, index):
    """List the files of one kind, so that an epoch has an equal number of batches per worker."""
    paths, labels = Work(kind, index).rows()
    if kind in COPIES:
        suffix, options = COPIES[kind]
        copies = [f"{folder}/{kind}{row}.{suffix}" for row in range(len(paths))]
        for path, copy in zip(paths, copies, strict=True):
            Image.open(path).convert("RGB").save(copy, **options)
        paths = copies
    count = BATCH * WORKERS * (40 if kind == "digits" else 8)
    rows = (f"{paths[row % len(paths)]} {labels[row % len(paths)]}\n" for row in range(count))
    (listed := Path(folder, f"{kind}.txt")).write_text("".join(rows), encoding="utf-8")
    return str(listed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", required=True, help="an index file of small PNG files")
    parser.add_argument("--photos", required=True, help="an index file of JPEG files")
    parser.add_argument("--turns", type=int, default=7, help="against torch; on and off get 6x")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        indexes = {}
        for cases, titles, turns in (
            (AGAINST_TORCH, "dataloader | torch | Ours is", arguments.turns),
            (ON_AGAINST_OFF, "On | Off | On is", 6 * arguments.turns),
        ):
            print(f"\n| Samples per second | {titles} | Batches |\n|---|---|---|---|---|")
            for case, (kind, _) in cases.items():
                if arguments.only not in case:
                    continue
                if kind not in indexes:
                    given = arguments.digits if kind == "digits" else arguments.photos
                    indexes[kind] = write_index(folder, kind, given)
                *rates, (low, ratio, high), equal = in_own_process(
                    measure, case, indexes[kind], turns
                )
                cells = [case, *(f"{rate:,.0f}" for rate in rates)]
                cells += [f"{ratio:.2f}x ({low:.2f} to {high:.2f})", "Equal" if equal else "DIFFER"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
