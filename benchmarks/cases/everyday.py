"""What `extra=` and `split` cost on photos, against the plain dataset."""

from functools import partial

from benchmarks.harness import Table, epoch_seconds, rotated, take_turns
from dataloader import DataLoader, ImageListDataset, Preprocess, read_index


def tuned_seconds(dataset):
    loader = DataLoader(dataset, 64, shuffle=True, num_workers=2)
    seconds = epoch_seconds(loader)
    assert loader.stats().path == "tuned"
    return seconds


def run(settings):
    rows = list(read_index(settings.photos))
    transform = Preprocess(224, crop="random_resized", flip=0.5, mean=0.45, std=0.22)
    # Each photo is a stratum, so the part holds each as often as the others do.
    whole = ImageListDataset(rows * 4, transform=transform)
    part = whole.split([0.5, 0.5], stratify=whole.paths, groups=False)[0]
    datasets = {
        "Plain": ImageListDataset(rows * 2, transform=transform),
        "Plain again": ImageListDataset(rows * 2, transform=transform),
        "`extra`": ImageListDataset(rows * 2, transform=transform, extra=("path", "index")),
        "After `split`": part,
    }
    assert sorted(part.paths) == sorted(datasets["Plain"].paths)
    contenders = {name: partial(tuned_seconds, dataset) for name, dataset in datasets.items()}
    seconds = take_turns(contenders, settings.turns or 60, order=rotated)
    table = Table("Dataset", "Samples/s", "Against plain")
    for name, own in seconds.items():
        ratio = seconds["Plain"].over(own).median
        table.row(name, f"{len(part) / own.median:,.0f}", f"{ratio:.3f}")
