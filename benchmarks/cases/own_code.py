"""Datasets that open their own images: against torch, and with `fuse` on against off.

Each case runs in a process of its own. Its loaders keep their two workers and take turns, and a
figure is the median ratio of their speeds, with the middle half.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms as t
from torchvision.transforms import v2

import dataloader
from benchmarks import styles
from benchmarks.equality import give_the_same_epoch, verdict
from benchmarks.harness import Figures, Table, epoch_seconds, in_own_process, take_turns
from benchmarks.workloads import BATCH, MEAN, SIZE, STD, WORKERS, Ready, listing, photo_transform

# The photos are saved again in these ways, with these options for Pillow.
COPIES = {
    "tiff": {},
    "webp": {},
    "png": {"compress_level": 1},
    "progressive": {"progressive": True},
}
SUFFIXES = {"tiff": "tif", "webp": "webp", "png": "png", "progressive": "jpg"}


@dataclass(frozen=True)
class Style:
    """`make` takes the paths and the labels of this kind of files, and returns a dataset."""

    files: str
    make: Callable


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


AGAINST_TORCH = {
    "Usual": Style("photos", usual(styles.Usual)),
    "Guarded": Style("photos", usual(styles.Guarded)),
    "InMemory": Style("photos", usual(styles.InMemory)),
    "ByHand": Style("photos", styles.ByHand),
    "Functional": Style("photos", styles.Functional),
    "Usual, with v2 transforms": Style("photos", with_v2()),
    "Digits by hand": Style("digits", styles.digits_by_hand),
}
ON_AGAINST_OFF = {
    "No images": Style("digits", ready(25_600, 16)),
    "No images, one-sample batches": Style("digits", ready(1000, 16)),
    "Only the header": Style("digits", opened(styles.header_only)),
    "TIFF": Style("tiff", usual(styles.Usual)),
    "WebP": Style("webp", usual(styles.Usual)),
    "Progressive JPEG": Style("progressive", usual(styles.Usual)),
    "Every pixel of a JPEG": Style("photos", opened(styles.every_pixel)),
    "Every pixel of a progressive JPEG": Style("progressive", opened(styles.every_pixel)),
    "Every pixel of a PNG": Style("png", opened(styles.every_pixel)),
    "Every pixel of a TIFF": Style("tiff", opened(styles.every_pixel)),
    "Every pixel of a WebP": Style("webp", opened(styles.every_pixel)),
    "Every pixel of a digit": Style("digits", opened(styles.every_pixel)),
    "A crop of a digit": Style("digits", opened(styles.small_crop)),
    "Grey digits through `ToTensor`": Style("digits", opened(t.Compose([t.ToTensor()]))),
    "`rotate` of a whole photo": Style("photos", opened(styles.rotated)),
    "`thumbnail`": Style("photos", opened(styles.thumbnail)),
    "144 tiles of a photo": Style("photos", opened(styles.tiles)),
}
STYLES = AGAINST_TORCH | ON_AGAINST_OFF


@dataclass(frozen=True)
class Result:
    our_rate: float
    other_rate: float
    ratios: Figures
    is_equal: bool


def measure(title, index, turns):
    torch.set_num_threads(1)
    paths, labels = listing(index)
    rows = len(paths) // (1 if title in AGAINST_TORCH else 4)  # Shorter turns see less drift.
    dataset = STYLES[title].make(paths[:rows], labels[:rows])

    def make(library, **options):
        batch_size = 1 if "one-sample" in title else BATCH
        options.update(persistent_workers=True, generator=torch.Generator().manual_seed(0))
        return library.DataLoader(dataset, batch_size, True, num_workers=WORKERS, **options)

    loaders = {"ours": make(dataloader)}
    if title in AGAINST_TORCH:
        for depth in (2, 4):
            loaders[f"torch, {depth}"] = make(torch.utils.data, prefetch_factor=depth)
    else:
        loaders["off"] = make(dataloader, fuse=False)
    is_equal = give_the_same_epoch(loaders.values())
    contenders = {name: partial(epoch_seconds, loader) for name, loader in loaders.items()}
    seconds = take_turns(contenders, turns)
    ours = seconds.pop("ours")
    best = min(seconds.values(), key=lambda each: each.median)
    return Result(
        our_rate=len(dataset) / ours.median,
        other_rate=len(dataset) / best.median,
        ratios=best.over(ours),
        is_equal=is_equal,
    )


def index_of(kind, folder, settings):
    """List the files of one kind, so that an epoch has an equal number of batches per worker."""
    index = Path(folder, f"{kind}.txt")
    if index.exists():
        return str(index)
    paths, labels = listing(settings.digits if kind == "digits" else settings.photos)
    if kind in COPIES:
        copies = [f"{folder}/{kind}{row}.{SUFFIXES[kind]}" for row in range(len(paths))]
        for path, copy in zip(paths, copies, strict=True):
            Image.open(path).convert("RGB").save(copy, **COPIES[kind])
        paths = copies
    count = BATCH * WORKERS * (40 if kind == "digits" else 8)
    rows = (f"{paths[row % len(paths)]} {labels[row % len(paths)]}\n" for row in range(count))
    index.write_text("".join(rows), encoding="utf-8")
    return str(index)


def report(styles, columns, turns, folder, settings):
    table = Table("Samples per second", *columns, "Batches")
    for title in settings.chosen(styles):
        index = index_of(styles[title].files, folder, settings)
        result = in_own_process(measure, title, index, turns)
        table.row(
            title,
            f"{result.our_rate:,.0f}",
            f"{result.other_rate:,.0f}",
            result.ratios.with_middle_half(".2f", "x"),
            verdict(result.is_equal),
        )


def run(settings):
    turns = settings.turns or 7
    with tempfile.TemporaryDirectory() as folder:
        report(AGAINST_TORCH, ["dataloader", "torch", "Ours is"], turns, folder, settings)
        # These differences are small, and so need more turns.
        report(ON_AGAINST_OFF, ["On", "Off", "On is"], 6 * turns, folder, settings)
